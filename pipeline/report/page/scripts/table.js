// Sorting and filtering the table of campaigns.

const NO_VALUE = "-";
const COMPARISONS = {
  "=": (order) => order === 0,
  "==": (order) => order === 0,
  "!=": (order) => order !== 0,
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
};
// A comparison such as `seed = 3`, or else a word.
const TERM = /([^\s,<>=!]+)\s*(<=|>=|!=|==|=|<|>)\s*([^\s,]*)|[^\s,]+/g;

// NaN if it is none.
function asNumber(text) {
  return text ? Number(text.replace(/^([+-]?)inf$/, "$1Infinity")) : NaN;
}

function cellValue(cell) {
  return { text: cell.textContent.toLowerCase(), number: asNumber(cell.dataset.value) };
}

// Numbers come before words, such as a threshold of "auto".
function compareValues(a, b) {
  const [aIsWord, bIsWord] = [Number.isNaN(a.number), Number.isNaN(b.number)];
  if (aIsWord && bIsWord) return a.text.localeCompare(b.text, "en", { numeric: true });
  if (aIsWord || bIsWord) return aIsWord ? 1 : -1;
  return a.number === b.number ? 0 : a.number - b.number;
}

function sortBy(table, heading) {
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  for (const each of heading.parentElement.cells) each.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].map((row) => ({ row, value: cellValue(row.cells[heading.cellIndex]) }));
  const isEmpty = ({ value }) => value.text === NO_VALUE;
  rows.sort((a, b) => isEmpty(a) - isEmpty(b) || sign * compareValues(a.value, b.value));
  table.tBodies[0].append(...rows.map(({ row }) => row));
}

// `name` may be the last part of a setting, as `seed` is of `campaign.seed`.
function findColumn(headings, name) {
  const title = (heading) => heading.textContent.toLowerCase();
  return headings.find((each) => title(each) === name) ?? headings.find((each) => title(each).endsWith(`.${name}`));
}

function holds(cell, operator, text) {
  const [value, wanted] = [cellValue(cell), { text: text.replaceAll('"', ""), number: asNumber(text) }];
  if (value.text === wanted.text) return COMPARISONS[operator](0); // A figure may be typed as it is shown.
  if (Number.isNaN(value.number) !== Number.isNaN(wanted.number)) return operator === "!=";
  return COMPARISONS[operator](compareValues(value, wanted));
}

// A bare number is looked for among the settings, and a word also in the name and the status.
function hasWord(row, headings, word) {
  const settings = headings.filter((each) => "setting" in each.dataset).map((each) => row.cells[each.cellIndex]);
  if (!Number.isNaN(asNumber(word))) return settings.some((cell) => holds(cell, "=", word));
  return [row.cells[0], row.cells[1], ...settings].some((cell) => cellValue(cell).text.includes(word));
}

// Hide the rows that do not meet every term, and say what came of it.
function filterRows(table, query) {
  const [headings, rows] = [[...table.tHead.rows[0].cells], [...table.tBodies[0].rows]];
  const tests = [];
  let advice = "";
  for (const [word, name, operator, wanted] of query.toLowerCase().matchAll(TERM)) {
    const column = name && findColumn(headings, name);
    if (!name) {
      tests.push((row) => hasWord(row, headings, word));
    } else if (!column) {
      tests.push(() => false);
      advice = ` There is no column "${name}". The columns are ${headings.map((each) => each.textContent).join(", ")}.`;
    } else if (wanted) {
      tests.push((row) => holds(row.cells[column.cellIndex], operator, wanted));
    }
  }
  for (const row of rows) row.hidden = !tests.every((test) => test(row));
  const count = rows.filter((row) => !row.hidden).length;
  if (!tests.length) return "Click a heading to sort, and a row to open that campaign.";
  return count ? `${count} of ${rows.length} campaigns match.` : `No campaign matches "${query.trim()}".${advice}`;
}

function activateTable() {
  const table = byId("campaigns");
  for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(table, heading);
  for (const row of table.tBodies[0].rows) {
    const link = row.querySelector("a");
    link.href = addressOf(link.textContent);
    row.onclick = (event) => {
      const isSelectingText = !getSelection().isCollapsed && row.contains(getSelection().focusNode);
      if (event.target !== link && !isSelectingText) goTo(link.textContent);
    };
  }
  const filter = () => (byId("matches").textContent = filterRows(table, byId("filter").value));
  byId("filter").oninput = filter;
  addEventListener("pageshow", filter); // A browser fills the field in again after Back.
  filter();
}

// Highlight the row whose first cell has this name.
function markRow(tableId, name) {
  for (const row of byId(tableId).tBodies[0].rows) row.classList.toggle("chosen", row.cells[0].textContent === name);
}
