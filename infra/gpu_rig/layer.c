/* An OpenCL loader layer that presents PoCL's two CPU devices as an integrated GPU and a discrete GPU.
 *
 * OpenVINO's real GPU plugin then compiles and runs its own kernels on them. The discrete one sits behind a slow bus:
 * every copy to or from it sleeps in proportion to its size. This shows behaviour, never a real GPU's speed.
 */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Ridgeline shows a device by its name, so every figure from the rig says that it is emulated. */
#define INTEGRATED_NAME "Emulated Intel iGPU"
#define DISCRETE_NAME "Emulated Intel dGPU"
#define BUS_BYTES_PER_S 0.5e9
/* With this extension, OpenVINO would reach the memory directly and never cross the bus. */
#define SHARED_MEMORY "cl_intel_unified_shared_memory"
/* Some of OpenVINO's sub-group kernels give wrong numbers on PoCL, so the extensions are hidden unless this variable is
 * set. Setting it gives a driver with real faults. */
#define KEEP_SUBGROUPS "GPU_RIG_FAULTY_KERNELS"

static const struct _cl_icd_dispatch *driver;
static struct _cl_icd_dispatch layer;

static int is_discrete(cl_device_id device) {
    cl_platform_id platform;
    cl_device_id devices[2] = {NULL, NULL};
    driver->clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    driver->clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 2, devices, NULL);
    return device == devices[1];
}

static cl_int reply(const void *answer, size_t answer_size, size_t room, void *value, size_t *size) {
    if (value && room < answer_size) return CL_INVALID_VALUE;
    if (value) memcpy(value, answer, answer_size);
    if (size) *size = answer_size;
    return CL_SUCCESS;
}

/* Blanks every extension whose name holds `part`. */
static void hide_extensions(char *extensions, const char *part) {
    for (char *found; (found = strstr(extensions, part));) {
        while (found > extensions && found[-1] != ' ') found--;
        memset(found, ' ', strcspn(found, " "));
    }
}

static cl_int get_device_ids(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
                             cl_uint *count) {
    if (type == CL_DEVICE_TYPE_CPU) return CL_DEVICE_NOT_FOUND;
    return driver->clGetDeviceIDs(platform, type == CL_DEVICE_TYPE_GPU ? CL_DEVICE_TYPE_CPU : type, room, devices, count);
}

static cl_int get_device_info(cl_device_id device, cl_device_info what, size_t room, void *value, size_t *size) {
    if (what == CL_DEVICE_TYPE) {
        cl_device_type gpu = CL_DEVICE_TYPE_GPU;
        return reply(&gpu, sizeof gpu, room, value, size);
    }
    if (what == CL_DEVICE_HOST_UNIFIED_MEMORY) {
        cl_bool unified = !is_discrete(device);
        return reply(&unified, sizeof unified, room, value, size);
    }
    if (what == CL_DEVICE_NAME) {
        const char *name = is_discrete(device) ? DISCRETE_NAME : INTEGRATED_NAME;
        return reply(name, strlen(name) + 1, room, value, size);
    }
    cl_int status = driver->clGetDeviceInfo(device, what, room, value, size);
    if (what == CL_DEVICE_EXTENSIONS && status == CL_SUCCESS && value) {
        if (is_discrete(device)) hide_extensions(value, SHARED_MEMORY);
        if (!getenv(KEEP_SUBGROUPS)) hide_extensions(value, "subgroup");
    }
    return status;
}

static void cross_bus(cl_command_queue queue, size_t bytes) {
    cl_device_id device;
    driver->clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
    if (!is_discrete(device)) return;
    double seconds = bytes / BUS_BYTES_PER_S;
    struct timespec delay = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&delay, &delay)) continue;
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t bytes,
                          void *to, cl_uint waits, const cl_event *wait_for, cl_event *event) {
    cross_bus(queue, bytes);
    return driver->clEnqueueReadBuffer(queue, buffer, blocking, offset, bytes, to, waits, wait_for, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t bytes,
                           const void *from, cl_uint waits, const cl_event *wait_for, cl_event *event) {
    cross_bus(queue, bytes);
    return driver->clEnqueueWriteBuffer(queue, buffer, blocking, offset, bytes, from, waits, wait_for, event);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                        size_t bytes, cl_uint waits, const cl_event *wait_for, cl_event *event, cl_int *status) {
    cross_bus(queue, bytes);
    return driver->clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, bytes, waits, wait_for, event, status);
}

CL_API_ENTRY cl_int CL_API_CALL clGetLayerInfo(cl_layer_info what, size_t room, void *value, size_t *size) {
    cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    return what == CL_LAYER_API_VERSION ? reply(&version, sizeof version, room, value, size) : CL_INVALID_VALUE;
}

/* The loader passes on every call that the layer leaves empty. */
CL_API_ENTRY cl_int CL_API_CALL clInitLayer(cl_uint driver_entries, const struct _cl_icd_dispatch *below,
                                            cl_uint *layer_entries, const struct _cl_icd_dispatch **above) {
    cl_uint entries = sizeof layer / sizeof layer.clGetDeviceIDs;
    driver = below;
    layer.clGetDeviceIDs = get_device_ids;
    layer.clGetDeviceInfo = get_device_info;
    layer.clEnqueueReadBuffer = read_buffer;
    layer.clEnqueueWriteBuffer = write_buffer;
    layer.clEnqueueMapBuffer = map_buffer;
    *layer_entries = entries < driver_entries ? entries : driver_entries;
    *above = &layer;
    return CL_SUCCESS;
}

/* Newer loaders, such as the one inside pyopencl, look only for these two. */
CL_API_ENTRY cl_int CL_API_CALL clInitLayerWithProperties(cl_uint driver_entries, const struct _cl_icd_dispatch *below,
                                                          cl_uint *layer_entries, const struct _cl_icd_dispatch **above,
                                                          const cl_properties *properties) {
    return clInitLayer(driver_entries, below, layer_entries, above);
}

CL_API_ENTRY cl_int CL_API_CALL clDeinitLayer(void) { return CL_SUCCESS; }
