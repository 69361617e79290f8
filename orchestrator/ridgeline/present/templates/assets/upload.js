// Refuses too much before any of it is sent, says that an upload is under way, and keeps a second click from starting two sweeps.

const form = document.getElementById("sweep");
const sending = document.getElementById("sending");
let isSent = false;

form.addEventListener("submit", event => {
  const files = [...form.querySelectorAll("input[type=file]")].flatMap(input => [...input.files]);
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  const megabytes = size => `${(size / 1e6).toLocaleString(undefined, {maximumFractionDigits: 1})} MB`;
  const {mostBytes, mostFiles} = form.dataset;
  if (isSent) return event.preventDefault();
  if (bytes > mostBytes || files.length > mostFiles) {
    sending.textContent = `These are ${files.length} files of ${megabytes(bytes)}. A form takes up to ${mostFiles} files and ${megabytes(mostBytes)}.`;
    return event.preventDefault();
  }
  isSent = true;
  sending.textContent = bytes ? `Uploading ${megabytes(bytes)}…` : "Working…";
});

// The reader may come back, or stop an upload and change something.
for (const change of ["pageshow", "input"]) {
  addEventListener(change, () => {
    isSent = false;
    sending.textContent = "";
  });
}
