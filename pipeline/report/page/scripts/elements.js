// Making elements. Users' text only ever enters them as text.

const DIGITS = 5; // As the runs' parameters have in the page's data.
const COPIED_MS = 2000; // How long a copy button says that it has copied.

const byId = (id) => document.getElementById(id);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

function rounded(value) {
  return typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(DIGITS)) : value;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function percent(share) {
  return share.toLocaleString("en", { style: "percent" });
}

// `pairs` are names and their values.
function valueList(pairs) {
  const entries = pairs.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, asText(value))));
  return make("dl", {}, ...entries);
}

// Fill a menu whose values are the positions of `labels`. It keeps its choice if it still has that label.
function offer(id, labels, preferred = 0) {
  const menu = byId(id);
  const kept = labels.indexOf(menu.selectedOptions[0]?.textContent);
  menu.replaceChildren(...labels.map((label, index) => new Option(label, index)));
  menu.selectedIndex = kept >= 0 ? kept : Math.min(preferred, labels.length - 1);
  menu.closest("label").hidden = labels.length < 2;
}

function chosenOf(id, items) {
  return items[byId(id).selectedIndex];
}

function addCopyButton(box) {
  const code = box.querySelector("code");
  const button = make("button", { className: "small" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Press Ctrl+C";
    }
    setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
  };
  box.append(button);
}

// The campaign and the run at its end are marked, since they are all that tells one such command from another.
function rerunBox(command) {
  const words = command.split(" ");
  const ending = words.splice(-2).join(" ");
  const box = make("div", { className: "command" }, make("code", {}, `${words.join(" ")} `, make("mark", {}, ending)));
  addCopyButton(box);
  return box;
}
