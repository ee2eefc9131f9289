// Finds the page that the address names, and keeps it up to date.

import { actors } from "./actors.js";
import { aggregates } from "./aggregates.js";
import { access, get, hasToken, Refusal, setToken } from "./api.js";
import { cluster } from "./cluster.js";
import { Contact } from "./contact.js";
import { corrections } from "./corrections.js";
import { h, show } from "./dom.js";
import { files } from "./files.js";
import { logs } from "./logs.js";
import { lookups } from "./lookups.js";
import { reviewOutcomes } from "./outcome.js";
import { overview } from "./overview.js";
import { address } from "./page.js";
import { reconciliation } from "./reconciliation.js";
import { rejects } from "./rejects.js";
import { signIn } from "./sign-in.js";
import { streams } from "./streams.js";
import { studio } from "./studio/entrance.js";
import { trace } from "./trace.js";
import { badge } from "./widgets.js";
import { capitalised } from "./words.js";

const PERIOD_MS = 2000;
const THEME = "millrace-theme";
/** What the address calls the app of a server that has none yet. */
const FIRST_APP = "new";

/** @typedef {(place: import("./page.js").Place) => import("./page.js").Page} PageMaker */

/** @returns {Record<string, PageMaker>} */
function pages() {
  if (access.is_blank) return { studio, logs };
  const everywhere = { overview, streams, actors, files, rejects, lookups, aggregates, logs };
  return access.is_cluster ? { ...everywhere, cluster } : { ...everywhere, trace, reconciliation, corrections, studio };
}

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Runs the work one time after the other, so that a slow answer never overwrites a later one.
 * @param {(isForced: boolean) => Promise<void>} work
 */
function inTurn(work) {
  let isBusy = false;
  let isDueAgain = false;
  return async function run(/** @type {boolean} */ isForced) {
    isDueAgain = isBusy && (isDueAgain || isForced);
    if (isBusy) return;
    isBusy = true;
    await work(isForced);
    isBusy = false;
    if (isDueAgain) run(true);
  };
}

/** @type {{ key: string, refresh: (isForced: boolean) => unknown } | null} */
let open = null;
let isAskingForToken = false;
/** The server's last list of apps, and when it was asked for. */
let known = { apps: /** @type {any[]} */ ([]), askedAt: 0 };

function place() {
  const [, wantedApp, wantedPage, search] = /^#\/([^/]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const usual = known.apps.find(({ state }) => state !== "running") ?? known.apps[0];
  const usualPage = Object.keys(pages())[0];
  const query = new URLSearchParams(search);
  if (access.is_blank) return { app: FIRST_APP, page: wantedPage in pages() ? wantedPage : usualPage, query };
  const isFirst = wantedApp === FIRST_APP && known.apps.length === 1;
  return { app: wantedApp && !isFirst ? wantedApp : String(usual.name), page: wantedPage || usualPage, query };
}

const statusOf = (/** @type {string} */ app) => known.apps.find(({ name }) => name === app);

function showHeader(isKnown = true) {
  if (known.askedAt === 0) return;
  const { app, page } = place();
  const linkedPage = Object.hasOwn(pages(), page) ? page : "";
  const appLinks = known.apps.map(({ name, state }) =>
    h(
      "a",
      { href: address(name, linkedPage), "aria-current": name === app && "true" },
      name,
      " ",
      badge(isKnown ? state : "unknown"),
    ),
  );
  show(element("#apps"), h("nav", { "aria-label": "Apps" }, appLinks));
  const pageLinks = Object.keys(pages()).map((name) =>
    h("a", { href: address(app, name), "aria-current": name === page && "page" }, capitalised(name)),
  );
  show(element("header > nav"), pageLinks);
  show(element("#rights"), !access.may_change && "Read only");
  element("#sign-out").hidden = !hasToken();
  const state = isKnown ? (statusOf(app)?.state ?? "running") : "unknown";
  document.title = `${state === "running" ? "" : `(${state}) `}${capitalised(page)} of ${app} - Millrace`;
}

/**
 * @param {string} app
 * @param {string} page
 * @returns {PageMaker}
 */
function pageFor(app, page) {
  const missing = (/** @type {string} */ text) => () => ({ content: [h("p", { role: "alert" }, text)] });
  if (!access.is_blank && !statusOf(app))
    return missing(`This server has no app ${app}. Its apps are: ${known.apps.map(({ name }) => name).join(", ")}.`);
  return Object.hasOwn(pages(), page) ? pages()[page] : missing(`This server has no page ${page}.`);
}

function openPage() {
  const { app, page, query } = place();
  history.replaceState(null, "", address(app, page, Object.fromEntries(query)));
  const key = JSON.stringify([location.hash, access, Boolean(statusOf(app))]);
  if (open?.key === key) return open;
  const { content, refresh } = pageFor(app, page)({ app, query });
  // Beside the heading, so that nothing moves under the pointer when it goes.
  const busy = h("small", { class: "faint" }, refresh && "Asking the server…");
  const notice = h("div");
  const main = element("main");
  const hadFocus = main.contains(document.activeElement);
  main.replaceChildren();
  show(main, h("h1", {}, capitalised(page), " ", busy), notice, content);
  if (hadFocus) main.focus();
  const refreshPage = async (/** @type {boolean} */ isForced) => {
    const { askedAt } = known;
    const status = statusOf(app);
    try {
      await refresh?.({ status, isForced });
      show(notice);
      await reviewOutcomes(status, askedAt);
    } catch (error) {
      show(notice, h("p", { role: "alert", class: "outcome bad" }, /** @type {Error} */ (error).message));
    }
    busy.remove();
  };
  open = { key, refresh: inTurn(refreshPage) };
  return open;
}

function askForToken() {
  const form = signIn(hasToken(), (token) => {
    setToken(token);
    isAskingForToken = false;
    update(true);
  });
  open = null;
  known = { apps: [], askedAt: 0 };
  isAskingForToken = true;
  setToken(null);
  contact.clear();
  document.title = "Sign in - Millrace";
  element("#sign-out").hidden = true;
  for (const part of ["#apps", "#rights", "header > nav"]) show(element(part));
  element("main").replaceChildren(form);
  form.querySelector("input")?.focus();
}

const contact = new Contact(element("#offline"), () => showHeader(false));

async function askForApps() {
  const askedAt = performance.now();
  const abilities = await get(["access"]);
  known = { apps: abilities.is_blank ? [] : await get(["apps"]), askedAt };
  Object.assign(access, abilities);
}

/** It does not wait for the page, so that a slow question is not taken for a dead server. */
const update = inTurn(async (isForced) => {
  if (isAskingForToken) return;
  try {
    await contact.expect(askForApps());
  } catch (error) {
    if (!(error instanceof Refusal)) contact.lose();
    else if (error.status === 401 || (error.status === 403 && hasToken())) askForToken();
    else contact.lose(`${capitalised(error.message)}.`);
    return;
  }
  const page = openPage();
  showHeader();
  page.refresh(isForced);
});

const theme = /** @type {HTMLSelectElement} */ (element("#theme"));
theme.value = localStorage.getItem(THEME) ?? "system";
document.documentElement.dataset.theme = theme.value;
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem(THEME, theme.value);
});

element("#sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  // So that no answer which is under way can show up afterwards.
  location.reload();
});

// A link works also while the server does not answer.
addEventListener("hashchange", () => {
  if (!contact.isLost || known.askedAt === 0) return;
  openPage();
  showHeader(false);
});
for (const event of ["hashchange", "refresh"]) addEventListener(event, () => update(true));
document.addEventListener("visibilitychange", () => update(false));
setInterval(() => document.hidden || update(false), PERIOD_MS);
update(true);
