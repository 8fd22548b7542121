// Keeps ages and countdowns counting between refreshes, and marks readings stale when no refresh comes.

import { UPDATED, controllerIsLost, intervalSeconds, secondsSinceHeard } from "./live.js";

/** As the controller has it. */
const STALE_AFTER_PERIODS = 3;

export function countAges() {
  setInterval(count, 1000);
  document.addEventListener(UPDATED, count);
  document.addEventListener("visibilitychange", count);
}

/**
 * As the server writes it: `42s`, `12m`, `3h 20m`, `3d 4h`.
 * @param {number} seconds
 */
function brief(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return hours ? `${days}d ${hours}h` : `${days}d`;
  if (hours) return minutes ? `${hours}h ${minutes}m` : `${hours}h`;
  return minutes ? `${minutes}m` : `${Math.floor(seconds)}s`;
}

/**
 * @param {Element} element
 * @param {string} text
 */
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function count() {
  if (document.hidden) return;
  const elapsed = secondsSinceHeard();
  const limit = STALE_AFTER_PERIODS * intervalSeconds();
  const isOverdue = controllerIsLost() || elapsed > limit;
  document.documentElement.classList.toggle("overdue", elapsed > limit);
  for (const element of document.querySelectorAll("[data-age]")) {
    const age = Number(element.getAttribute("data-age")) + elapsed;
    write(element, brief(age));
    if (isOverdue && age > limit && element.matches(".age > *")) {
      element.previousElementSibling?.removeAttribute("hidden");
      element.closest("[data-ages]")?.classList.add("stale");
    }
  }
  for (const element of document.querySelectorAll("[data-left]")) {
    const left = Math.max(Number(element.getAttribute("data-left")) - elapsed, 0);
    write(element, brief(left < 60 ? left : left + 30));
  }
}
