BEGIN TRANSACTION;
CREATE TABLE about (
	release TEXT NOT NULL
);
INSERT INTO "about" VALUES('0.1.0');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0007');
CREATE TABLE attempts (
	id TEXT NOT NULL,
	point_id TEXT NOT NULL,
	round INTEGER NOT NULL,
	state TEXT NOT NULL,
	started_at DATETIME NOT NULL,
	ended_at DATETIME,
	PRIMARY KEY (id),
	FOREIGN KEY(point_id) REFERENCES points (id)
);
INSERT INTO "attempts" VALUES('try_bd25b63b3615dee0218a','prb_77f7fd4c483b15c14917',1,'done','2026-12-26 11:56:25.800506','2026-12-26 11:56:26.422193');
INSERT INTO "attempts" VALUES('try_17bdd62776e79dc69310','prb_85173f22c11b90aa6fc6',1,'done','2026-12-26 11:56:26.445135','2026-12-26 11:56:32.311542');
INSERT INTO "attempts" VALUES('try_860e1215cb45c6060c6d','prb_56dcdff1e6c0181b4730',1,'done','2026-12-26 11:56:32.320925','2026-12-26 11:56:32.819325');
INSERT INTO "attempts" VALUES('try_a04f3449816909276d78','prb_3a348853be9913157503',1,'done','2026-12-26 11:56:32.828535','2026-12-26 11:56:39.270679');
INSERT INTO "attempts" VALUES('try_e92900ee5e85d8647ce7','res_3a83adf7a69052dbd04f',1,'done','2026-12-26 11:56:39.670591','2026-12-26 11:56:40.835628');
INSERT INTO "attempts" VALUES('try_b0a350edeee3f0888af8','res_61acc5edf71a49cd600c',1,'done','2026-12-26 11:56:40.864335','2026-12-26 11:56:41.655650');
INSERT INTO "attempts" VALUES('try_5b4ef3c0a0b2bbc75c17','res_61acc5edf71a49cd600c',2,'done','2026-12-26 11:56:41.672719','2026-12-26 11:56:42.340395');
INSERT INTO "attempts" VALUES('try_1a8482360200b56b0eb4','res_3a83adf7a69052dbd04f',2,'done','2026-12-26 11:56:42.366516','2026-12-26 11:56:43.067519');
INSERT INTO "attempts" VALUES('try_5920c65e2fe4535a6539','res_7b88ba2b485e71d8a639',1,'done','2026-12-26 11:56:43.915526','2026-12-26 11:56:44.515278');
CREATE TABLE devices (
	id TEXT NOT NULL,
	machine_id TEXT NOT NULL,
	"key" TEXT NOT NULL,
	name TEXT,
	kind TEXT,
	present BOOLEAN NOT NULL,
	details JSON NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(machine_id) REFERENCES machines (id)
);
INSERT INTO "devices" VALUES('dev_df3274e421875aac8fd4','mac_9db27cc7c92571e9d4bd','cpu:AMD EPYC','AMD EPYC','cpu',1,'{"key": "cpu:AMD EPYC", "name": "AMD EPYC", "kind": "cpu", "memory_mb": 25274, "cores": 2, "capabilities": ["AVX2", "AVX-512", "VNNI", "BF16"], "routes": [{"runtime": "mnn", "version": "3.6.1", "target": "CPU", "recipes": {}, "provider": null, "options": [], "formats": ["onnx"], "compiles": "once", "reference": null, "python": null, "sensor": null, "on_cpu": true}, {"runtime": "onnxruntime", "version": "1.32.0", "target": "CPUExecutionProvider", "recipes": {"fp16": "fp16", "int8": "int8"}, "provider": "cpu", "options": ["optimization", "flush_denormals", "spinning"], "formats": ["onnx"], "compiles": null, "reference": null, "python": null, "sensor": null, "on_cpu": true}, {"runtime": "opencl", "version": "3.1+debian", "target": "Portable Computing Language/0", "recipes": {}, "provider": null, "options": [], "formats": [], "compiles": null, "reference": null, "python": null, "sensor": null, "on_cpu": true}, {"runtime": "openvino", "version": "2026.5.1", "target": "CPU", "recipes": {"bf16": "", "int8": "int8-static"}, "provider": null, "options": ["hint", "pinning", "flush_denormals"], "formats": ["onnx", "xml", "tflite"], "compiles": null, "reference": "CPU", "python": null, "sensor": null, "on_cpu": true}], "driver": null, "link": null, "problems": ["armnn: pyarmnn is not installed: apt install python3-pyarmnn, and add the system''s Python with --python", "tensorrt: tensorrt is not installed: pip install tensorrt cuda-bindings"], "quota": null}');
INSERT INTO "devices" VALUES('dev_60d3249fb78460af3b95','mac_bc538f1b4f271f68f589','3f84889e4e9aa453fb9b',NULL,'gpu',0,'{"key": "3f84889e4e9aa453fb9b", "name": null, "kind": "gpu"}');
INSERT INTO "devices" VALUES('dev_744a0b4fbbede04dc531','mac_bc538f1b4f271f68f589','50987dad4bce7e08397b',NULL,'cpu',0,'{"key": "50987dad4bce7e08397b", "name": null, "kind": "cpu"}');
INSERT INTO "devices" VALUES('dev_02278f01617e7e88c9d4','mac_bc538f1b4f271f68f589','HD 5000','HD 5000',NULL,0,'{"key": "HD 5000", "name": "HD 5000", "kind": null}');
CREATE TABLE environments (
	id TEXT NOT NULL,
	details JSON NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "environments" VALUES('env_7aa863f342462a748091','{"cpu": "AMD EPYC", "usable_cores": 2, "logical_cpus": 2, "cpu_quota": null, "governor": null, "system": "Linux-7.3.0-fc-v793-x86_64-with-glibc2.36", "method_version": 1, "ridgeline": "0.1.0", "python": "3.11.7", "numpy": "2.4.6", "niceness": 0, "variables": {"OPENBLAS_L2_SIZE": "512", "OPENBLAS_CORETYPE": "Haswell"}, "driver": null, "runtime_version": "1.32.0"}');
INSERT INTO "environments" VALUES('env_7cc1429d73173badf0d4','{"cpu": "AMD EPYC", "usable_cores": 2, "logical_cpus": 2, "cpu_quota": null, "governor": null, "system": "Linux-7.3.0-fc-v793-x86_64-with-glibc2.36", "method_version": 1, "ridgeline": "0.1.0", "driver": null}');
INSERT INTO "environments" VALUES('env_unknown','{}');
CREATE TABLE layers (
	point_id TEXT NOT NULL,
	position INTEGER NOT NULL,
	name TEXT,
	op TEXT,
	kernel TEXT,
	precision TEXT,
	on_host BOOLEAN,
	time_ms FLOAT,
	macs BIGINT,
	bytes BIGINT,
	PRIMARY KEY (point_id, position),
	FOREIGN KEY(point_id) REFERENCES points (id)
);
INSERT INTO "layers" VALUES('res_3a83adf7a69052dbd04f',0,'MatMul_0','MatMul','MatMul','fp32',0,0.002,128,320);
INSERT INTO "layers" VALUES('res_61acc5edf71a49cd600c',0,'MatMul_0','MatMul','MatMul','fp32',0,0.002,32,176);
INSERT INTO "layers" VALUES('res_50987dad4bce7e08397b',0,'NeonConvolution2dWorkload_Execute','Convolution2d','NeonConvolution2dWorkload',NULL,0,0.55,NULL,NULL);
CREATE TABLE machines (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	system TEXT,
	seen_at DATETIME, labels JSON, paused BOOLEAN,
	PRIMARY KEY (id)
);
INSERT INTO "machines" VALUES('mac_9db27cc7c92571e9d4bd','bench','Linux-7.3.0-fc-v793-x86_64-with-glibc2.36','2026-12-26 11:56:25.570209','{}',0);
INSERT INTO "machines" VALUES('mac_bc538f1b4f271f68f589','elsewhere',NULL,NULL,NULL,NULL);
CREATE TABLE measured_ceilings (
	id TEXT NOT NULL,
	point_id TEXT NOT NULL,
	device_id TEXT NOT NULL,
	measured_at DATETIME NOT NULL,
	route TEXT,
	conditions TEXT,
	probe TEXT,
	runtime TEXT,
	runtime_version TEXT,
	provider TEXT,
	python TEXT,
	kind TEXT,
	precision TEXT,
	variant TEXT,
	unit TEXT,
	threads INTEGER,
	value FLOAT,
	fixed_us FLOAT,
	other_load FLOAT,
	under_load BOOLEAN,
	current BOOLEAN,
	curve JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(device_id) REFERENCES devices (id),
	FOREIGN KEY(point_id) REFERENCES points (id)
);
INSERT INTO "measured_ceilings" VALUES('cei_41a3e5eb360d09c8a60c','prb_77f7fd4c483b15c14917','dev_df3274e421875aac8fd4','2026-12-26 11:56:26.428466','onnxruntime/cpu/','f5c26e91c0eef018bd3b','launch','onnxruntime','1.32.0',NULL,NULL,'launch',NULL,'call','µs',NULL,4.1283464260280604563e+00,NULL,1.34709489102463564336e+00,1,1,'[{"case": "chain", "size": 1, "value": 4.1283464260280605}, {"case": "chain", "size": 16, "value": 8.441707983487916}, {"case": "chain", "size": 128, "value": 38.59795191811617}]');
INSERT INTO "measured_ceilings" VALUES('cei_5b54eb04acc969f8cc9b','prb_77f7fd4c483b15c14917','dev_df3274e421875aac8fd4','2026-12-26 11:56:26.428475','onnxruntime/cpu/','f5c26e91c0eef018bd3b','launch','onnxruntime','1.32.0',NULL,NULL,'launch',NULL,'operator','µs',NULL,2.71414216473134739526e-01,NULL,1.34709489102463564336e+00,1,1,'[]');
INSERT INTO "measured_ceilings" VALUES('cei_7caae46507860d04a7d0','prb_85173f22c11b90aa6fc6','dev_df3274e421875aac8fd4','2026-12-26 11:56:32.316650','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute fp32','onnxruntime','1.32.0',NULL,NULL,'compute','fp32',NULL,'GFLOP/s',1,2.15348850165732642381e+02,NULL,9.78330492982834365456e-01,1,1,'[{"case": "matmul 64x64x64", "size": 524288, "value": 104.65196348180527}, {"case": "matmul 1x1024x1024", "size": 2097152, "value": 37.202879626888915}, {"case": "matmul 128x128x128", "size": 4194304, "value": 151.78828800450293}, {"case": "matmul 8x1024x1024", "size": 16777216, "value": 129.50250019869014}, {"case": "matmul 256x256x256", "size": 33554432, "value": 188.43035312437598}, {"case": "matmul 64x1024x1024", "size": 134217728, "value": 142.37526094473776}, {"case": "conv 1x128x28", "size": 231211008, "value": 159.8519421263282}, {"case": "matmul 512x512x512", "size": 268435456, "value": 117.74721773536525}, {"case": "matmul 1024x1024x1024", "size": 2147483648, "value": 138.67010437252924}]');
INSERT INTO "measured_ceilings" VALUES('cei_f27f53dab16eeed233c9','prb_85173f22c11b90aa6fc6','dev_df3274e421875aac8fd4','2026-12-26 11:56:32.316661','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute fp32','onnxruntime','1.32.0',NULL,NULL,'compute','fp32',NULL,'GFLOP/s',2,2.55780035348408603108e+02,NULL,9.78330492982834365456e-01,1,1,'[{"case": "matmul 64x64x64", "size": 524288, "value": 32.002480003176785}, {"case": "matmul 1x1024x1024", "size": 2097152, "value": 23.13826314698158}, {"case": "matmul 128x128x128", "size": 4194304, "value": 67.3688572640202}, {"case": "matmul 8x1024x1024", "size": 16777216, "value": 274.6889071022853}, {"case": "matmul 256x256x256", "size": 33554432, "value": 382.0293148654762}, {"case": "matmul 64x1024x1024", "size": 134217728, "value": 382.1157066789505}, {"case": "conv 1x128x28", "size": 231211008, "value": 118.68504463227639}, {"case": "matmul 512x512x512", "size": 268435456, "value": 383.38009174295877}, {"case": "matmul 1024x1024x1024", "size": 2147483648, "value": 155.4076595044934}]');
INSERT INTO "measured_ceilings" VALUES('cei_505aa90b36313d9256a0','prb_56dcdff1e6c0181b4730','dev_df3274e421875aac8fd4','2026-12-26 11:56:32.823138','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute fp16','onnxruntime','1.32.0',NULL,NULL,'compute','fp32','asked as fp16','GFLOP/s',1,1.89456212986416460356e+02,NULL,1.00386171547849878393e+00,1,1,'[{"case": "matmul 256x256x256", "size": 33554432, "value": 183.24067113865635}, {"case": "matmul 512x512x512", "size": 268435456, "value": 189.45621298641646}]');
INSERT INTO "measured_ceilings" VALUES('cei_0bd919fd8597fae4274d','prb_56dcdff1e6c0181b4730','dev_df3274e421875aac8fd4','2026-12-26 11:56:32.823158','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute fp16','onnxruntime','1.32.0',NULL,NULL,'compute','fp32','asked as fp16','GFLOP/s',2,2.4552891752399202119e+02,NULL,1.00386171547849878393e+00,1,1,'[{"case": "matmul 256x256x256", "size": 33554432, "value": 245.52891752399202}, {"case": "matmul 512x512x512", "size": 268435456, "value": 94.57190761221942}]');
INSERT INTO "measured_ceilings" VALUES('cei_bc593a31595f9ea25400','prb_3a348853be9913157503','dev_df3274e421875aac8fd4','2026-12-26 11:56:39.272492','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute int8','onnxruntime','1.32.0',NULL,NULL,'compute','int8','u8s8','GFLOP/s',1,7.64878522468353139619e+02,NULL,1.32190231033454219655e+00,1,1,'[{"case": "matmul 64x64x64", "size": 524288, "value": 104.50422380568388}, {"case": "matmul 1x1024x1024", "size": 2097152, "value": 108.77070453231971}, {"case": "matmul 128x128x128", "size": 4194304, "value": 206.39603146764446}, {"case": "matmul 8x1024x1024", "size": 16777216, "value": 207.24411865552426}, {"case": "matmul 256x256x256", "size": 33554432, "value": 340.3640429397244}, {"case": "matmul 64x1024x1024", "size": 134217728, "value": 353.4249286188173}, {"case": "conv 1x128x28", "size": 231211008, "value": 356.3372646764874}, {"case": "matmul 512x512x512", "size": 268435456, "value": 344.0241718231426}, {"case": "matmul 1024x1024x1024", "size": 2147483648, "value": 273.3284451601312}]');
INSERT INTO "measured_ceilings" VALUES('cei_a05d6340682d93465a90','prb_3a348853be9913157503','dev_df3274e421875aac8fd4','2026-12-26 11:56:39.272498','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute int8','onnxruntime','1.32.0',NULL,NULL,'compute','int8','u8s8','GFLOP/s',2,1.20605917963077376956e+03,NULL,1.32190231033454219655e+00,1,1,'[{"case": "matmul 64x64x64", "size": 524288, "value": 48.9340357654877}, {"case": "matmul 1x1024x1024", "size": 2097152, "value": 33.61986829501312}, {"case": "matmul 128x128x128", "size": 4194304, "value": 121.15671479416662}, {"case": "matmul 8x1024x1024", "size": 16777216, "value": 146.43377412275422}, {"case": "matmul 256x256x256", "size": 33554432, "value": 182.0702938725319}, {"case": "matmul 64x1024x1024", "size": 134217728, "value": 127.97355475494116}, {"case": "conv 1x128x28", "size": 231211008, "value": 191.10012656179066}, {"case": "matmul 512x512x512", "size": 268435456, "value": 178.8436195880027}, {"case": "matmul 1024x1024x1024", "size": 2147483648, "value": 236.22346347474414}]');
INSERT INTO "measured_ceilings" VALUES('cei_a879fa6d7910099eb64d','prb_3a348853be9913157503','dev_df3274e421875aac8fd4','2026-12-26 11:56:39.272502','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute int8','onnxruntime','1.32.0',NULL,NULL,'compute','int8','s8s8','GFLOP/s',1,4.07794394763178615894e+01,NULL,1.32190231033454219655e+00,1,1,'[{"case": "matmul 256x256x256", "size": 33554432, "value": 40.77943947631786}, {"case": "matmul 512x512x512", "size": 268435456, "value": 40.117445491757266}]');
INSERT INTO "measured_ceilings" VALUES('cei_a8b8ef601ec770bdb11b','prb_3a348853be9913157503','dev_df3274e421875aac8fd4','2026-12-26 11:56:39.272506','onnxruntime/cpu/','f5c26e91c0eef018bd3b','compute int8','onnxruntime','1.32.0',NULL,NULL,'compute','int8','s8s8','GFLOP/s',2,5.77613454603466394124e+01,NULL,1.32190231033454219655e+00,1,1,'[{"case": "matmul 256x256x256", "size": 33554432, "value": 57.76134546034664}, {"case": "matmul 512x512x512", "size": 268435456, "value": 33.37393325678418}]');
INSERT INTO "measured_ceilings" VALUES('cei_9310ed10449f3f9b186e','prb_0738f4beb45a56e517a7','dev_02278f01617e7e88c9d4','2026-12-26 11:56:44.898603','clpeak',NULL,'clpeak','opencl',NULL,NULL,NULL,'compute','fp32',NULL,'GFLOP/s',NULL,601.5,NULL,NULL,NULL,1,'[]');
CREATE TABLE points (
	id TEXT NOT NULL,
	sweep_id TEXT NOT NULL,
	machine_id TEXT NOT NULL,
	device_id TEXT NOT NULL,
	position INTEGER NOT NULL,
	model TEXT,
	model_sha256 TEXT,
	synthetic BOOLEAN NOT NULL,
	settings JSON NOT NULL,
	fingerprint TEXT NOT NULL,
	workload TEXT,
	job JSON,
	notes JSON NOT NULL,
	open BOOLEAN NOT NULL,
	rounds INTEGER NOT NULL,
	turn FLOAT NOT NULL,
	spent_s FLOAT NOT NULL,
	left_s FLOAT, examination JSON, probe TEXT, skipped TEXT, wanted INTEGER, source TEXT,
	PRIMARY KEY (id),
	FOREIGN KEY(device_id) REFERENCES devices (id),
	FOREIGN KEY(machine_id) REFERENCES machines (id),
	FOREIGN KEY(sweep_id) REFERENCES sweeps (id)
);
INSERT INTO "points" VALUES('prb_77f7fd4c483b15c14917','swp_deee4f49b42fccc866f7','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',0,NULL,NULL,1,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}','',NULL,'{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "probe": "launch", "device_kind": "cpu", "memory_mb": 25274.0, "timeout_s": 900, "seconds": 0}','[]',0,1,2.4228361609910920027e-01,0.620385539000381,NULL,NULL,'launch',NULL,NULL,NULL);
INSERT INTO "points" VALUES('prb_85173f22c11b90aa6fc6','swp_deee4f49b42fccc866f7','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',1,NULL,NULL,1,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}','',NULL,'{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "probe": "compute", "device_kind": "cpu", "memory_mb": 25274.0, "timeout_s": 900, "seconds": 0}','[]',0,1,7.39521252895298242258e-01,5.86115119900023273658e+00,NULL,NULL,'compute fp32',NULL,NULL,NULL);
INSERT INTO "points" VALUES('prb_56dcdff1e6c0181b4730','swp_deee4f49b42fccc866f7','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',2,NULL,NULL,1,'{"runtime": "onnxruntime", "precision": "fp16", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}','',NULL,'{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp16", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "probe": "compute", "device_kind": "cpu", "memory_mb": 25274.0, "timeout_s": 900, "seconds": 0}','[]',0,1,1.59333178238080686028e-01,4.96806845999344659503e-01,NULL,NULL,'compute fp16',NULL,NULL,NULL);
INSERT INTO "points" VALUES('prb_3a348853be9913157503','swp_deee4f49b42fccc866f7','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',3,NULL,NULL,1,'{"runtime": "onnxruntime", "precision": "int8", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}','',NULL,'{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "int8", "batch": 1, "threads": 2, "streams": 1, "io": "host", "provider": "cpu", "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "probe": "compute", "device_kind": "cpu", "memory_mb": 25274.0, "timeout_s": 900, "seconds": 0}','[]',0,1,1.32834175999277714907e-01,6.44098311100060527678e+00,NULL,NULL,'compute int8',NULL,NULL,NULL);
INSERT INTO "points" VALUES('res_61acc5edf71a49cd600c','swp_e4cc9f1554b316a0c2a6','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',0,'dense.onnx','7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5',0,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null, "dims": {}, "shapes": {"x": [1, 8]}, "fills": {"x": "normal"}}','ef0f1240679790126072','fe23d405fb98aa1c5072','{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "model": {"files": [{"path": "_main.onnx", "sha256": "7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5", "size": 231}]}, "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 8], "batch_axis": 0, "fill": {"rule": "normal", "low": 0, "high": 0}, "samples": null}], "timeout_s": 300, "file_precision": "fp32", "parent": null, "rebatch": false, "tolerance": 0.01, "erratic": null, "examine": false}','[]',0,2,8.65197825966114275608e-01,1.13277669400031300028e+00,NULL,'{"status": "ok", "reason": null, "warnings": [], "output_error": 0.0, "top1_agreement": 1.0, "executed_precision": "fp32", "precision_share": 1.0, "fallback_share": 0.0, "build_ms": null, "recipe": null, "variant_sha256": null, "parent_sha256": null, "macs": 32, "weight_bytes": 128, "input_bytes": 32, "output_bytes": 16, "uncounted": []}',NULL,NULL,NULL,NULL);
INSERT INTO "points" VALUES('res_3a83adf7a69052dbd04f','swp_e4cc9f1554b316a0c2a6','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',1,'dense.onnx','7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5',0,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 4, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null, "dims": {}, "shapes": {"x": [4, 8]}, "fills": {"x": "normal"}}','97a59e1cdda7039c9c01','fe23d405fb98aa1c5072','{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 4, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "model": {"files": [{"path": "_main.onnx", "sha256": "7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5", "size": 231}]}, "inputs": [{"name": "x", "dtype": "float32", "shape": [4, 8], "batch_axis": 0, "fill": {"rule": "normal", "low": 0, "high": 0}, "samples": null}], "timeout_s": 300, "file_precision": "fp32", "parent": null, "rebatch": false, "tolerance": 0.01, "erratic": null, "examine": false}','[]',0,2,2.48036338327087158006e-01,1.20293233400025201262e+00,NULL,'{"status": "ok", "reason": null, "warnings": [], "output_error": 0.0, "top1_agreement": 1.0, "executed_precision": "fp32", "precision_share": 1.0, "fallback_share": 0.0, "build_ms": null, "recipe": null, "variant_sha256": null, "parent_sha256": null, "macs": 128, "weight_bytes": 128, "input_bytes": 128, "output_bytes": 64, "uncounted": []}',NULL,NULL,NULL,NULL);
INSERT INTO "points" VALUES('res_7b88ba2b485e71d8a639','swp_9cbb7512fed9279d10ad','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',0,'tokens.onnx','e68c7760bffb2b8c40ab9bdd827a22e14883b872fdc4fabd5c15f549832c7897',0,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null, "dims": {"length": 4}, "shapes": {"ids": [1, 4]}, "fills": {"ids": "constant:99"}}','dfbcc7847255ed864ea1','ad950014dddf8af8563e','{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 1, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "model": {"files": [{"path": "_main.onnx", "sha256": "e68c7760bffb2b8c40ab9bdd827a22e14883b872fdc4fabd5c15f549832c7897", "size": 226}]}, "inputs": [{"name": "ids", "dtype": "int64", "shape": [1, 4], "batch_axis": 0, "fill": {"rule": "constant", "low": 99.0, "high": 0}, "samples": null}], "timeout_s": 300, "file_precision": "fp32", "parent": null, "rebatch": false, "tolerance": 0.01, "erratic": null, "examine": false}','[]',0,1,6.88198158801238690784e-02,5.91292770999643835239e-01,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "points" VALUES('res_3f84889e4e9aa453fb9b','swp_ffe0916a6b1e79a6d0f3','mac_bc538f1b4f271f68f589','dev_60d3249fb78460af3b95',0,'net',NULL,0,'{"runtime": "tensorrt", "batch": 1}','e4088aacd09b9d795d65',NULL,NULL,'[]',0,0,0.0,0.0,NULL,NULL,NULL,NULL,NULL,'trtexec');
INSERT INTO "points" VALUES('res_50987dad4bce7e08397b','swp_ffe0916a6b1e79a6d0f3','mac_bc538f1b4f271f68f589','dev_744a0b4fbbede04dc531',1,'net',NULL,0,'{"runtime": "armnn", "provider": "CpuAcc", "batch": 1, "streams": 1}','f02410ca8cb7877ca5cd',NULL,NULL,'[]',0,0,0.0,0.0,NULL,NULL,NULL,NULL,NULL,'armnn');
INSERT INTO "points" VALUES('prb_0738f4beb45a56e517a7','swp_ffe0916a6b1e79a6d0f3','mac_bc538f1b4f271f68f589','dev_02278f01617e7e88c9d4',2,'net',NULL,0,'{"runtime": "opencl", "batch": 1}','1a7d5068cf24a824a2e1',NULL,NULL,'[]',0,0,0.0,0.0,NULL,NULL,'clpeak',NULL,NULL,'clpeak');
INSERT INTO "points" VALUES('res_ad0454b98b9afaa67e95','swp_5f3e6fefae8161262e7b','mac_9db27cc7c92571e9d4bd','dev_df3274e421875aac8fd4',0,'dense.onnx','7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5',0,'{"runtime": "onnxruntime", "precision": "fp32", "batch": 2, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null, "dims": {}, "shapes": {"x": [2, 8]}, "fills": {"x": "normal"}}','0645ec1622974eeb3895','fe23d405fb98aa1c5072','{"device_key": "cpu:AMD EPYC", "settings": {"runtime": "onnxruntime", "precision": "fp32", "batch": 2, "threads": 1, "streams": 1, "io": "host", "provider": null, "python": null, "options": {}, "idle_ms": 0, "offered_rate": null, "arrivals": null}, "model": {"files": [{"path": "_main.onnx", "sha256": "7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5", "size": 231}]}, "inputs": [{"name": "x", "dtype": "float32", "shape": [2, 8], "batch_axis": 0, "fill": {"rule": "normal", "low": 0, "high": 0}, "samples": null}], "timeout_s": 300, "file_precision": "fp32", "parent": null, "rebatch": false, "tolerance": 0.01, "erratic": null, "examine": false}','[]',1,0,6.03946714191417100003e-01,0.0,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE summaries (
	point_id TEXT NOT NULL,
	measured_at DATETIME NOT NULL,
	status TEXT NOT NULL,
	warnings JSON NOT NULL,
	reason TEXT,
	stopped TEXT,
	runtime TEXT,
	runtime_version TEXT,
	precision TEXT,
	executed_precision TEXT,
	io TEXT,
	timer TEXT,
	batch INTEGER,
	threads INTEGER,
	streams INTEGER,
	rounds INTEGER,
	calls INTEGER,
	method_version INTEGER,
	shapes JSON,
	dims JSON,
	latency_ms FLOAT,
	latency_low_ms FLOAT,
	latency_high_ms FLOAT,
	p90_ms FLOAT,
	p99_ms FLOAT,
	calls_per_s FLOAT,
	samples_per_s FLOAT,
	samples_low_per_s FLOAT,
	samples_high_per_s FLOAT,
	load_ms FLOAT,
	first_ms FLOAT,
	peak_memory_mb FLOAT,
	other_load FLOAT,
	output_error FLOAT,
	macs BIGINT, weight_bytes BIGINT, input_bytes BIGINT, output_bytes BIGINT, fills JSON, uncounted JSON, top1_agreement FLOAT, precision_share FLOAT, recipe TEXT, variant_sha256 TEXT, parent_sha256 TEXT, provider TEXT, python TEXT, options JSON, fallback_share FLOAT, build_ms FLOAT, enqueue_ms FLOAT, copy_ms FLOAT, compute_ms FLOAT, power_w FLOAT, joules_per_sample FLOAT, clock_mhz FLOAT, device_memory_mb FLOAT, gflops FLOAT, intensity FLOAT, ceiling_share FLOAT, ceiling_gflops FLOAT, ceiling_gb_per_s FLOAT, bound TEXT, arrivals TEXT, idle_ms FLOAT, offered_rate FLOAT,
	PRIMARY KEY (point_id),
	FOREIGN KEY(point_id) REFERENCES points (id)
);
INSERT INTO "summaries" VALUES('prb_77f7fd4c483b15c14917','2026-12-26 11:56:26.423739','ok','[]','The probe launch on onnxruntime: Other work was running, so it may read low. Run `ridgeline calibrate` when the machine is quiet.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('prb_85173f22c11b90aa6fc6','2026-12-26 11:56:32.312203','ok','[]','The probe compute fp32 on onnxruntime: Other work was running, so it may read low. Run `ridgeline calibrate` when the machine is quiet.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('prb_56dcdff1e6c0181b4730','2026-12-26 11:56:32.819755','ok','[]','The probe compute fp16 on onnxruntime: Other work was running, so it may read low. Run `ridgeline calibrate` when the machine is quiet.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('prb_3a348853be9913157503','2026-12-26 11:56:39.271136','ok','[]','The probe compute int8 on onnxruntime: Other work was running, so it may read low. Run `ridgeline calibrate` when the machine is quiet.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('res_3a83adf7a69052dbd04f','2026-12-26 11:56:43.077308','ok','["Other work kept up to 1.4 cores busy in 2 of 2 trials."]',NULL,'rounds','onnxruntime','1.32.0','fp32','fp32','host','run(): arrays in, arrays out',4,1,1,2,20000,1,'{"x": [4, 8]}','{}',4.06099979954888112843e-03,3.11187176043958542773e-03,5.29729231766538390113e-03,4.2469999752938747406e-03,7.81099963933229446411e-03,1.43712116077964426955e+05,5.74848464311857707811e+05,2.49348624542385427049e+05,1.3195747916482340079e+06,1.3545898500524344854e+01,4.22008999521494843065e-01,65.654784,1.35417533446332338797e+00,0.0,128,128,128,64,'{"x": "normal"}','[]',1.0,1.0,NULL,NULL,NULL,NULL,NULL,'{}',0.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3.67903017159588938134e-02,0.8,1.7084048365080680646e-04,2.15348850165732642381e+02,NULL,'compute',NULL,0.0,NULL);
INSERT INTO "summaries" VALUES('res_61acc5edf71a49cd600c','2026-12-26 11:56:42.363224','ok','["Other work kept up to 1.3 cores busy in 2 of 2 trials."]',NULL,'rounds','onnxruntime','1.32.0','fp32','fp32','host','run(): arrays in, arrays out',1,1,1,2,20000,1,'{"x": [1, 8]}','{}',0.00517250009579584,2.87743314744974847032e-04,8.8413158036321534694e-02,6.65999948978424072265e-03,1.71659998595714569091e-02,1.11851646902946522457e+05,1.11851646902946522457e+05,7.34257554239668388607e+04,1.70200606408788706171e+05,6.96176850033225491642e+00,4.52268999652005732059e-01,6.54049280000000123882e+01,1.2999303166385576258e+00,0.0,32,128,32,16,'{"x": "normal"}','[]',1.0,1.0,NULL,NULL,NULL,NULL,NULL,'{}',0.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,7.15850540178857713824e-03,3.63636363636363646456e-01,3.32414377707584e-05,2.15348850165732642381e+02,NULL,'compute',NULL,0.0,NULL);
INSERT INTO "summaries" VALUES('res_7b88ba2b485e71d8a639','2026-12-26 11:56:44.516534','failed','[]','InvalidArgument: [ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Non-zero status code returned while running Gather node. Name:'''' Status Message: indices element out of data bounds, idx=99 must be within the inclusive range [-8,7]',NULL,'onnxruntime',NULL,'fp32',NULL,'host',NULL,1,1,1,NULL,NULL,NULL,'{"ids": [1, 4]}','{"length": 4}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"ids": "constant:99"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,NULL);
INSERT INTO "summaries" VALUES('res_3f84889e4e9aa453fb9b','2026-12-26 11:56:44.898603','ok','[]',NULL,NULL,'tensorrt',NULL,NULL,NULL,NULL,'copy in, compute and copy out by device events, with no enqueueing or waiting',1,NULL,NULL,NULL,600,NULL,NULL,NULL,5.5,NULL,NULL,NULL,7.0,200.0,200.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,4.5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('res_50987dad4bce7e08397b','2026-12-26 11:56:44.898603','ok','[]',NULL,NULL,'armnn',NULL,NULL,NULL,NULL,'EnqueueWorkload(), with profiling on',1,NULL,1,NULL,3,NULL,NULL,NULL,0.8,NULL,NULL,NULL,NULL,1250.0,1250.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'CpuAcc',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "summaries" VALUES('prb_0738f4beb45a56e517a7','2026-12-26 11:56:44.898603','ok','[]',NULL,NULL,'opencl',NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE sweeps (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	source TEXT NOT NULL,
	spec JSON NOT NULL, owner TEXT, files JSON, cancelled BOOLEAN, resumed_at DATETIME, purpose TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "sweeps" VALUES('swp_deee4f49b42fccc866f7','calibration-deee','2026-12-26 11:56:25.792932','calibration','{"runtime": [], "provider": [], "machine": [], "device": ["cpu"], "label": {}, "wait": 600.0, "probe": ["launch", "compute"], "sustained": 0.0}',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES('swp_e4cc9f1554b316a0c2a6','dense','2026-12-26 11:56:39.664451','ridgeline','{"max_latency_ms": null, "percentile": 50.0, "max_memory_mb": null, "max_error": null, "rate": null, "arrivals": "poisson", "runtime": [], "provider": [], "machine": [], "device": ["cpu"], "label": {}, "wait": 600.0, "models": ["dense.onnx"], "name": "dense", "batch": [1, 4], "threads": [1], "streams": [], "dim": {}, "shape": {}, "precision": [], "io": [], "option": {}, "input": {}, "fill": {}, "parent": null, "tolerance": {}, "rounds": 2, "budget": 3.0, "timeout": 300.0, "calibrate": false, "idle_ms": [], "offered_rate": null, "search": false}','someone','{"dense.onnx": {"files": [{"path": "_main.onnx", "sha256": "7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5", "size": 231}]}}',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES('swp_9cbb7512fed9279d10ad','broken','2026-12-26 11:56:43.908558','ridgeline','{"max_latency_ms": null, "percentile": 50.0, "max_memory_mb": null, "max_error": null, "rate": null, "arrivals": "poisson", "runtime": [], "provider": [], "machine": [], "device": ["cpu"], "label": {}, "wait": 600.0, "models": ["tokens.onnx"], "name": "broken", "batch": [], "threads": [1], "streams": [], "dim": {"length": [4]}, "shape": {}, "precision": [], "io": [], "option": {}, "input": {}, "fill": {"ids": "constant:99"}, "parent": null, "tolerance": {}, "rounds": 1, "budget": 3.0, "timeout": 300.0, "calibrate": false, "idle_ms": [], "offered_rate": null, "search": false}','someone','{"tokens.onnx": {"files": [{"path": "_main.onnx", "sha256": "e68c7760bffb2b8c40ab9bdd827a22e14883b872fdc4fabd5c15f549832c7897", "size": 226}]}}',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES('swp_ffe0916a6b1e79a6d0f3','logs','2026-12-26 11:56:44.898603','import','{}',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES('swp_5f3e6fefae8161262e7b','queued','2026-12-26 11:56:45.312423','ridgeline','{"max_latency_ms": null, "percentile": 50.0, "max_memory_mb": null, "max_error": null, "rate": null, "arrivals": "poisson", "runtime": [], "provider": [], "machine": [], "device": ["cpu"], "label": {}, "wait": 600.0, "models": ["dense.onnx"], "name": "queued", "batch": [2], "threads": [1], "streams": [], "dim": {}, "shape": {}, "precision": [], "io": [], "option": {}, "input": {}, "fill": {}, "parent": null, "tolerance": {}, "rounds": 1, "budget": 3.0, "timeout": 300.0, "calibrate": false, "idle_ms": [], "offered_rate": null, "search": false}','someone','{"dense.onnx": {"files": [{"path": "_main.onnx", "sha256": "7a631e67887da08234933a2cb2fdc042635b0d6d817d153cd21ca3dc4010b7f5", "size": 231}]}}',NULL,NULL,NULL);
CREATE TABLE trials (
	id TEXT NOT NULL,
	point_id TEXT NOT NULL,
	environment_id TEXT NOT NULL,
	round INTEGER NOT NULL,
	measured_at DATETIME NOT NULL,
	status TEXT NOT NULL,
	reason TEXT,
	stopped TEXT,
	median_ms FLOAT,
	calls_per_s FLOAT,
	load_ms FLOAT,
	first_ms FLOAT,
	peak_memory_mb FLOAT,
	other_load FLOAT,
	load_average FLOAT,
	settled BOOLEAN,
	times_ms BLOB,
	warmup_ms BLOB, sensors JSON, control_ms FLOAT, denormals BOOLEAN,
	PRIMARY KEY (id),
	FOREIGN KEY(environment_id) REFERENCES environments (id),
	FOREIGN KEY(point_id) REFERENCES points (id),
	CONSTRAINT one_trial_a_round UNIQUE (point_id, round)
);
INSERT INTO "trials" VALUES('try_e92900ee5e85d8647ce7','res_3a83adf7a69052dbd04f','env_7aa863f342462a748091',1,'2026-12-26 11:56:40.842130','ok',NULL,'call_limit',3.9759997889632359147e-03,1.53121545003946579526e+05,9.89890400069271,3.95639999624108895659e-01,65.777664,1.34884942865986201532e+00,3.43359375,1,X'7801AB93E1B53D657EDBDAD4649E756F4ABFF512E649D6F7A2275A2F28EDB5E6D5EFB0F69FD2629DB97A92B5477BBB75D79B666B00CB781396',X'7801013000CFFFC9E5BF3C50C50D3CC7D71E3CB85B123C4F94043CF7C1F93BE581483C9FCF003C677BF43B07F2EC3B5C212C3C626EF73B3149161C',NULL,5.27799966221209615468e-03,0);
INSERT INTO "trials" VALUES('try_b0a350edeee3f0888af8','res_61acc5edf71a49cd600c','env_7aa863f342462a748091',1,'2026-12-26 11:56:41.658317','ok',NULL,'call_limit',6.31900002190377563238e-03,1.15550675926742740557e+05,6.73428400023112772032e+00,4.36299999819311778992e-01,65.355776,1.26199796437371869473e+00,3.43359375,1,X'7801DB36BFC7662FCB726BC1E593ADB76B755AFB4F69B15E3EA3D97A2910E738B4584B7B3659B3F14CB2DE0A946B3AD96B0D00F57213A7',X'7801013000CFFF87587D3CCA37DB3B6B26DF3B2D56D43BE916BA3BA665A43B17F80A3CEE39B03BE7CAA03B96D39E3B24438E3CD422A23B19F61604',NULL,5.46800038137007504701e-03,0);
INSERT INTO "trials" VALUES('try_5b4ef3c0a0b2bbc75c17','res_61acc5edf71a49cd600c','env_7aa863f342462a748091',2,'2026-12-26 11:56:42.347359','ok',NULL,'call_limit',4.02600016968790441751e-03,1.08152617879150318908e+05,7.18925300043338211253e+00,4.68237999484699685126e-01,65.45408,1.33786266890339655688e+00,3.43359375,1,X'780153B97ADDF698A190CD5E96E5D68E2913AD7F54F658BBDC99635D60DE61FDBDBFD55AC4A6D57AD683D9D69C2D73AD9944FBAC01FDE613EB',X'7801013000CFFF1F2CE33CC6D5C83BD4BCE33B70E7C23B8F28B43BC2FBAA3BE4831E3CD405BC3BEED79D3BFB53AA3BC311A43BEDED963B80C31A12',NULL,5.32800004293676465749e-03,0);
INSERT INTO "trials" VALUES('try_1a8482360200b56b0eb4','res_3a83adf7a69052dbd04f','env_7aa863f342462a748091',2,'2026-12-26 11:56:43.070756','ok',NULL,'call_limit',4.14599981013452634215e-03,1.34302687151982274367e+05,1.71928930003559798933e+01,4.48377999418880790472e-01,65.531904,1.35950124026678476063e+00,3.43359375,1,X'780193AD30B5D937738675C6D499D69DD7BAAC2F5FEBB04E96EDB34E336EB7F66A6FB72E32EFB0EEF19B661DC13CC5FA17FB446B00F96213D7',X'7801013000CFFFC422863C7CB8E43B7BA2EB3B470BD03B67E1B23B6B0DA53BC7621B3C05D9B23BC573B63B5061A53B994BAA3BEED79D3B26041694',NULL,5.48800016986206173896e-03,0);
INSERT INTO "trials" VALUES('try_5920c65e2fe4535a6539','res_7b88ba2b485e71d8a639','env_7cc1429d73173badf0d4',1,'2026-12-26 11:56:44.515900','failed','InvalidArgument: [ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Non-zero status code returned while running Gather node. Name:'''' Status Message: indices element out of data bounds, idx=99 must be within the inclusive range [-8,7]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,3.43359375,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('try_50987dad4bce7e08397b','res_50987dad4bce7e08397b','env_unknown',1,'2026-12-26 11:56:44.898603','ok',NULL,NULL,0.8,NULL,NULL,NULL,NULL,NULL,NULL,NULL,X'78014B4B4BB3373636B63F7BC6C71E001B42046E',NULL,NULL,NULL,NULL);
CREATE INDEX ix_sweeps_created_at ON sweeps (created_at);
CREATE INDEX ix_sweeps_name ON sweeps (name);
CREATE INDEX ix_devices_machine_id ON devices (machine_id);
CREATE INDEX ix_points_model ON points (model);
CREATE INDEX ix_points_model_sha256 ON points (model_sha256);
CREATE INDEX ix_points_queue ON points (open, machine_id, sweep_id, rounds, turn);
CREATE INDEX ix_points_sweep_id ON points (sweep_id);
CREATE INDEX ix_attempts_point_id ON attempts (point_id);
CREATE INDEX ix_attempts_state ON attempts (state);
CREATE INDEX ix_measured_ceilings_device_id ON measured_ceilings (device_id);
CREATE INDEX ix_measured_ceilings_point_id ON measured_ceilings (point_id);
CREATE VIEW results AS SELECT points.id AS result_id, sweeps.name AS sweep, points.sweep_id, coalesce(points.source, 'ridgeline') AS source, points.model, points.model_sha256, points.synthetic, nullif(machines.name, '') AS machine, devices.name AS device, devices.kind AS device_kind, points.device_id, points.settings, points.fingerprint, points.workload, summaries.measured_at, summaries.status, summaries.warnings, summaries.reason, summaries.stopped, summaries.runtime, summaries.runtime_version, summaries.precision, summaries.executed_precision, summaries.io, summaries.timer, summaries.batch, summaries.threads, summaries.streams, summaries.rounds, summaries.calls, summaries.method_version, summaries.shapes, summaries.dims, summaries.latency_ms, summaries.latency_low_ms, summaries.latency_high_ms, summaries.p90_ms, summaries.p99_ms, summaries.calls_per_s, summaries.samples_per_s, summaries.samples_low_per_s, summaries.samples_high_per_s, summaries.load_ms, summaries.first_ms, summaries.peak_memory_mb, summaries.other_load, summaries.output_error, summaries.macs, summaries.weight_bytes, summaries.input_bytes, summaries.output_bytes, summaries.fills, summaries.uncounted, summaries.top1_agreement, summaries.precision_share, summaries.recipe, summaries.variant_sha256, summaries.parent_sha256, summaries.provider, summaries.python, summaries.options, summaries.fallback_share, summaries.build_ms, summaries.enqueue_ms, summaries.copy_ms, summaries.compute_ms, summaries.power_w, summaries.joules_per_sample, summaries.clock_mhz, summaries.device_memory_mb, summaries.gflops, summaries.intensity, summaries.ceiling_share, summaries.ceiling_gflops, summaries.ceiling_gb_per_s, summaries.bound, summaries.arrivals, summaries.idle_ms, summaries.offered_rate
FROM summaries JOIN points ON points.id = summaries.point_id JOIN sweeps ON sweeps.id = points.sweep_id JOIN devices ON points.device_id = devices.id JOIN machines ON points.machine_id = machines.id
WHERE points.probe IS NULL;
CREATE VIEW result_trials AS SELECT trials.point_id AS result_id, trials.round, trials.measured_at, trials.status, trials.reason, trials.stopped, trials.median_ms, trials.calls_per_s, trials.load_ms, trials.first_ms, trials.peak_memory_mb, trials.other_load, trials.load_average, trials.settled, trials.sensors, trials.control_ms, trials.denormals, environments.details AS environment
FROM trials JOIN environments ON environments.id = trials.environment_id;
CREATE VIEW result_layers AS SELECT layers.point_id AS result_id, layers.position, layers.name, layers.op, layers.kernel, layers.precision, layers.on_host, layers.time_ms, layers.macs, layers.bytes
FROM layers;
CREATE VIEW ceilings AS SELECT nullif(machines.name, '') AS machine, devices.name AS device, devices.kind AS device_kind, measured_ceilings.device_id, measured_ceilings.measured_at, measured_ceilings.runtime, measured_ceilings.runtime_version, measured_ceilings.provider, measured_ceilings.python, measured_ceilings.kind, measured_ceilings.precision, measured_ceilings.variant, measured_ceilings.unit, measured_ceilings.threads, measured_ceilings.value, measured_ceilings.fixed_us, measured_ceilings.other_load, measured_ceilings.under_load, measured_ceilings.current, measured_ceilings.curve, coalesce(points.source, 'ridgeline') AS source, points.sweep_id, CASE WHEN (measured_ceilings.kind IN ('launch', 'wake')) THEN min(measured_ceilings.value) OVER (PARTITION BY measured_ceilings.device_id, measured_ceilings.kind, measured_ceilings.precision, measured_ceilings.threads, measured_ceilings.variant) ELSE max(measured_ceilings.value) OVER (PARTITION BY measured_ceilings.device_id, measured_ceilings.kind, measured_ceilings.precision, measured_ceilings.threads) END AS device_best
FROM measured_ceilings JOIN points ON points.id = measured_ceilings.point_id JOIN sweeps ON sweeps.id = points.sweep_id JOIN devices ON measured_ceilings.device_id = devices.id JOIN machines ON devices.machine_id = machines.id
WHERE measured_ceilings.current = 1;
COMMIT;
