// Numbers, times and books as text.

/** @param {number} number */
export const grouped = (number) => Math.round(number).toLocaleString("en-US");

/** @param {number} number */
export const brief = (number) => number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * In UTC, as the log and the output have it.
 * @param {string | null} time
 */
export const when = (time) => time && `${time.slice(0, 10)} ${time.slice(11, 19)}Z`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return count(seconds, "second");
  return seconds < 7200 ? count(Math.floor(seconds / 60), "minute") : count(Math.floor(seconds / 3600), "hour");
}

/** The time of day now, in UTC. */
export const timeOfDay = () => `${new Date().toISOString().slice(11, 19)}Z`;

/** @param {string} word */
export const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

/** @param {Record<string, unknown>} map */
export const listed = (map) =>
  Object.entries(map)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ");

/** @param {Record<string, number>} books */
export function booksOf({ read, passed, filtered, rejected, duplicate }, partial = 0, verb = "read") {
  const parts = Object.entries({ passed, filtered, rejected, duplicate }).map(
    ([name, number]) => `${grouped(number)} ${name}`,
  );
  if (partial > 0) parts[0] += ` (${grouped(partial)} only in part)`;
  return `${grouped(read)} ${verb} = ${parts.join(" + ")}`;
}

/**
 * A label and the books of each step that has emitted rows.
 * @param {Record<string, any>} steps
 * @returns {[string, string][]}
 */
export function booksOfSteps(steps) {
  return Object.entries(steps)
    .filter(([, { rows }]) => rows.read > 0)
    .map(([step, { rows, partial, incomplete }]) => [
      `Rows of ${step}`,
      booksOf(rows, partial, "emitted") + (incomplete > 0 ? `; ${grouped(incomplete)} incomplete` : ""),
    ]);
}
