// What every page does in the browser. Without it, a page still reads whole and its forms still work.

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  localStorage.setItem("theme", theme);
}

function switchTheme() {
  const chosen = document.documentElement.style.colorScheme;
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(isDark ? "light" : "dark");
}

// The newer clipboard interface is missing where a lab is served without TLS.
function copy(button) {
  const text = button.dataset.text ?? button.closest(".copyable").querySelector("pre").textContent;
  const putText = event => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", putText, {once: true});
  button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  setTimeout(() => { button.textContent = "Copy"; }, 1500);
}

// Rows with no value come last, whichever way it is sorted.
function sortBy(head) {
  const body = head.closest("table").tBodies[0];
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  const keyOf = row => row.cells[head.cellIndex].dataset.value;
  const areNumbers = [...body.rows].every(row => !isNaN(keyOf(row)));
  const order = (a, b) => areNumbers ? a - b : a.localeCompare(b, undefined, {numeric: true});
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].sort((a, b) => (keyOf(a) === "") - (keyOf(b) === "") || sign * order(keyOf(a), keyOf(b)));
  body.append(...rows);
}

// A row stays if it has each word. A number is taken whole, and with the word before it if that names a number in some
// row: `batch 1` matches neither batch 16 nor threads 1, and `int8 8` is two words.
function filterRows(input) {
  const wordsOf = text => text.toLowerCase().match(/[^\s,;=()]+/g) ?? [];
  const card = input.closest(".card");
  const rows = [...card.querySelector("tbody").rows];
  const ofRows = rows.map(row => wordsOf(row.dataset.words));
  const isNumber = word => /^[\d.]+$/.test(word);
  const namesNumber = name => ofRows.some(words => words.some((word, at) => word === name && isNumber(words[at + 1])));
  const terms = wordsOf(input.value).map((word, at, typed) => {
    if (!isNumber(word)) return word;
    return namesNumber(typed[at - 1]) ? ` ${typed[at - 1]} ${word} ` : ` ${word} `;
  });
  rows.forEach((row, at) => { row.hidden = !terms.every(term => ` ${ofRows[at].join(" ")} `.includes(term)); });
  const shown = rows.filter(row => !row.hidden).length;
  card.querySelector("output").textContent = terms.length ? `${shown} of ${rows.length} rows match “${input.value}”.` : "";
}

document.addEventListener("click", event => {
  const button = event.target.closest("button");
  if (button?.matches(".theme")) switchTheme();
  if (button?.matches(".copy")) copy(button);
  if (button?.matches(".sort")) sortBy(button.closest("th"));
});
document.addEventListener("input", event => {
  if (event.target.matches(".filter")) filterRows(event.target);
});
// A link to a row that the filter hides clears the filter.
addEventListener("hashchange", () => {
  const row = document.querySelector("tr:target[hidden]");
  if (!row) return;
  const input = row.closest(".card").querySelector(".filter");
  input.value = "";
  filterRows(input);
  row.scrollIntoView();
});
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details:not(.screen-only)")) folded.open = true;
});
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
