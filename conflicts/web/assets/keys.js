// Conveniences only: every page works without this.
"use strict";

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, input:not([type=radio])");
  if (event.key === "Escape" && typing) return event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;

  const step = { j: 1, k: -1 }[event.key];
  if (step) {
    const rows = [...document.querySelectorAll("[data-row]")];
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
    return;
  }
  const target = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.select();
  else target.click();
});

document.addEventListener("input", (event) => {
  if (event.target.matches(".own input:not([type=radio])")) event.target.previousElementSibling.checked = true;
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A decided case is shown again once its consumer has got to it, unless a note is being written.
const watched = document.querySelector("[data-watch]");
if (watched) {
  const look = async (wait) => {
    const now = await fetch(watched.dataset.watch).then((response) => response.json(), () => ({}));
    const changed = now.revision && String(now.revision) !== watched.dataset.revision;
    if (changed && !document.querySelector("textarea")?.value) location.replace(location.href.split("#")[0]);
    else setTimeout(look, wait, Math.min(wait * 1.5, 15000));
  };
  setTimeout(look, 300, 400);
}
