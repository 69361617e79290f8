// Sends the form only if the lab will take it, so that nothing typed or chosen is lost.

const form = document.getElementById("sweep");
const sending = document.getElementById("sending");
const signIn = document.getElementById("sign-in");
let isSent = false, isChecked = false;

// The reader may have signed in again since the page was drawn. Null if they are signed out.
async function currentKey() {
  const answer = await fetch("/new");
  if (answer.status === 401) return null;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  return page.getElementById("sweep").elements.form_key.value;
}

// Back then asks for this address, where it would otherwise have to send the form again.
function keepTextInAddress() {
  const isTyped = ([name, value]) => typeof value === "string" && value && !/^(form_key|draft|keep)/.test(name);
  history.replaceState(null, "", `/new?${new URLSearchParams([...new FormData(form)].filter(isTyped))}`);
}

async function sendIfSignedIn(button) {
  const key = await currentKey();
  signIn.hidden = key !== null;
  if (key === null) return stop("");
  form.elements.form_key.value = key;
  keepTextInAddress();
  isChecked = true;
  form.requestSubmit(button);
  isChecked = false;
}

function stop(reason) {
  isSent = false;
  sending.textContent = reason;
}

form.addEventListener("submit", event => {
  if (isChecked) return;
  event.preventDefault();
  if (isSent) return;
  const files = [...form.querySelectorAll("input[type=file]")].flatMap(input => [...input.files]);
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  const megabytes = size => `${(size / 1e6).toLocaleString(undefined, {maximumFractionDigits: 1})} MB`;
  const {mostBytes, mostFiles} = form.dataset;
  if (bytes > mostBytes || files.length > mostFiles) {
    return stop(`These are ${files.length} files of ${megabytes(bytes)}. A form takes up to ${mostFiles} files and ${megabytes(mostBytes)}.`);
  }
  isSent = true;
  sending.textContent = bytes ? `Uploading ${megabytes(bytes)}…` : "Working…";
  sendIfSignedIn(event.submitter).catch(() => stop("The lab does not answer, so nothing was sent. Try again."));
});

// A new file takes the place of those that were kept, unless it is only weights for a model.
form.addEventListener("change", ({target}) => {
  if (!target.files?.length) return;
  const suffixes = target.dataset.suffixes?.split(" ") ?? [""];
  const replaces = [...target.files].some(file => suffixes.some(suffix => file.name.toLowerCase().endsWith(suffix)));
  if (replaces) for (const box of target.parentNode.querySelectorAll("[type=checkbox]")) box.checked = false;
  document.getElementById("outcome").hidden = true;
});

// The reader may stop an upload and change something. The lab itself starts one sweep at most for a form.
addEventListener("input", () => { isSent = false; });
addEventListener("pageshow", () => {
  stop("");
  keepTextInAddress();
});
