// Sends forms and follows filter links without leaving the page, and says beside a form why it was refused.

import { pageIn, refresh } from "./live.js";

const TYPING_PAUSE_MS = 150;
const DONE_SHOWN_MS = 5000;

/** @type {number | undefined} */
let typing;
/** @type {number | undefined} */
let announcing;

export function sendFormsInPlace() {
  document.addEventListener("input", (event) => {
    const form = event.target instanceof Element && event.target.closest("form[data-as-you-type]");
    if (!(form instanceof HTMLFormElement)) return;
    clearTimeout(typing);
    typing = setTimeout(() => lookUp(form), TYPING_PAUSE_MS);
  });

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!(form instanceof HTMLFormElement) || !form.closest("main")) return;
    event.preventDefault();
    const method = event.submitter?.getAttribute("formmethod") ?? form.method;
    if (method === "post") void send(form);
    else lookUp(form);
  });

  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a[data-in-place]");
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    void refresh({ whole: true });
  });
}

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  return new URLSearchParams(filled.map(([name, value]) => [name, String(value)]));
}

/** @param {HTMLFormElement} form */
function lookUp(form) {
  const address = new URL(form.action);
  address.search = fieldsOf(form).toString();
  history.replaceState(null, "", address);
  clearRefusals();
  void refresh();
}

/** @param {HTMLFormElement} form */
async function send(form) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  clearRefusals();
  try {
    const response = await fetch(form.action, { method: "POST", body: fieldsOf(form) });
    await settle(form, response, await pageIn(response));
  } catch {
    refuse(form, ["The controller did not answer, so this may or may not have been done."]);
  } finally {
    form.ariaBusy = null;
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {Response} response
 * @param {Document} page
 */
async function settle(form, response, page) {
  const step = form.closest("[data-keep]");
  const nextStep = step && page.getElementById(step.id);
  if (response.redirected && new URL(response.url).pathname !== location.pathname) {
    location.assign(response.url);
  } else if (response.redirected) {
    const surroundings = form.closest("tr, section, main");
    form.reset();
    form.closest("details")?.removeAttribute("open");
    if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
    await refresh();
    announce(form.dataset.done ?? "");
    if (document.activeElement === document.body) focusWithin(surroundings);
  } else if (nextStep) {
    step.replaceChildren(...nextStep.childNodes);
    // Not the button: Enter, pressed twice, must not confirm a fingerprint unread.
    step.setAttribute("tabindex", "-1");
    if (step instanceof HTMLElement) step.focus();
    await refresh();
  } else if (response.status === 401) {
    location.reload();
  } else {
    refuse(form, [...(page.getElementById("problem")?.childNodes ?? [`That failed with status ${response.status}.`])]);
  }
}

/** @param {Element | null} element */
function focusWithin(element) {
  const control = element?.querySelector("button, summary, a");
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
}

function clearRefusals() {
  for (const refusal of document.querySelectorAll(".refused")) refusal.remove();
}

/**
 * In a row it goes under the row, where it stays when the refresh takes the button away.
 * @param {HTMLFormElement} form
 * @param {(Node | string)[]} why
 */
function refuse(form, why) {
  const message = document.createElement("div");
  message.className = "mistake";
  message.role = "alert";
  message.append(...why);
  const row = form.matches(".sheet") ? null : form.closest("tr");
  const holder = document.createElement(row ? "tr" : "div");
  holder.className = "refused";
  holder.toggleAttribute("data-local");
  if (holder instanceof HTMLTableRowElement) {
    const cell = holder.insertCell();
    cell.colSpan = row?.closest("table")?.rows[0]?.cells.length ?? 1;
    cell.append(message);
    row?.after(holder);
  } else {
    holder.append(message);
    (form.matches(".sheet, .card, .stack") ? form : form.closest(".heading, li, section, main"))?.append(holder);
  }
}

/** @param {string} text */
function announce(text) {
  const done = document.getElementById("done");
  if (!done) return;
  done.textContent = text;
  clearTimeout(announcing);
  announcing = setTimeout(() => done.replaceChildren(), DONE_SHOWN_MS);
}
