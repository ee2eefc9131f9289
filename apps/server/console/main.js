// Finds the page that the address names, and keeps it up to date.

import { actors } from "./actors.js";
import { aggregates } from "./aggregates.js";
import { get, hasToken, Refusal, setToken } from "./api.js";
import { cluster } from "./cluster.js";
import { h, show } from "./dom.js";
import { files } from "./files.js";
import { logs } from "./logs.js";
import { lookups } from "./lookups.js";
import { overview } from "./overview.js";
import { rejects } from "./rejects.js";
import { streams } from "./streams.js";
import { address, badge, field, form, section } from "./widgets.js";

const PERIOD_MS = 2000;
const THEME = "millrace-theme";
/** @type {Record<string, (place: import("./widgets.js").Place) => import("./widgets.js").Page>} */
const PAGES = { overview, streams, actors, files, rejects, lookups, aggregates, logs };

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const capitalised = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1);

/** @type {{ hash: string, error: HTMLElement, refresh?: () => Promise<void> } | null} */
let open = null;
let isAskingForToken = false;
/** @type {boolean | undefined} */
let isCluster;

/** @param {any[]} apps */
function placeOf(apps) {
  const [, app, page, search] = /^#\/([^/]*)\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const usual = apps.find((known) => known.state !== "running") ?? apps[0];
  const status = apps.find((known) => known.name === app) ?? usual;
  return {
    app: String(status.name),
    page: Object.hasOwn(PAGES, page) ? page : "overview",
    query: new URLSearchParams(search),
    state: status.state,
  };
}

/** @param {any[]} apps */
function openPage(apps) {
  const { app, page, query, state } = placeOf(apps);
  const appLinks = apps.map(({ name, state }) =>
    h("a", { href: address(name, page), "aria-current": name === app && "true" }, name, " ", badge(state)),
  );
  show(element("#apps"), h("nav", { "aria-label": "Apps" }, appLinks));
  const pageLinks = Object.keys(PAGES).map((name) =>
    h("a", { href: address(app, name), "aria-current": name === page && "page" }, capitalised(name)),
  );
  show(element("header > nav"), pageLinks);
  document.title = `${state === "running" ? "" : `(${state}) `}${capitalised(page)} of ${app} - Millrace`;
  if (open?.hash === location.hash) return open;
  history.replaceState(null, "", address(app, page, Object.fromEntries(query)));
  const [main, error, { content, refresh }] = [
    element("main"),
    h("p", { role: "alert", class: "outcome bad" }),
    PAGES[page]({ app, query }),
  ];
  const hadFocus = main.contains(document.activeElement);
  main.replaceChildren();
  show(main, h("h1", {}, capitalised(page)), error, content);
  if (hadFocus) main.focus();
  open = { hash: location.hash, error, refresh };
  return open;
}

/** @param {boolean} wasWrong */
function askForToken(wasWrong) {
  const input = field("Token", {
    name: "token",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  const login = form([input], "Sign in", (values) => {
    setToken(String(values.get("token")).trim());
    isAskingForToken = false;
    update();
  });
  [open, isAskingForToken] = [null, true];
  setToken(null);
  element("#sign-out").hidden = true;
  for (const links of ["#apps", "header > nav"]) show(element(links));
  const help = wasWrong
    ? h("p", { role: "alert", class: "outcome bad" }, "The server does not accept that token.")
    : "";
  element("main").replaceChildren(
    section(
      "Sign in",
      h("p", {}, "Give the server's MILLRACE_TOKEN, or its MILLRACE_READ_TOKEN for read-only access."),
      login,
      help,
    ),
  );
  input.querySelector("input")?.focus();
}

/** @param {string} text */
function setOffline(text) {
  show(element("#offline"), text || null);
  document.body.classList.toggle("stale", text !== "");
}

async function refreshAll() {
  /** @type {typeof open} */
  let page = null;
  try {
    isCluster ??= (await get(["cluster"])) !== null;
    if (isCluster) PAGES.cluster = cluster;
    page = openPage(await get(["apps"]));
    setOffline("");
    element("#sign-out").hidden = !hasToken();
    await page.refresh?.();
    show(page.error);
  } catch (error) {
    if (!(error instanceof Refusal)) setOffline("The server does not answer. What is shown may be out of date.");
    else if (error.status === 401 || (error.status === 403 && hasToken())) askForToken(hasToken());
    else if (page) show(page.error, error.message);
    else setOffline(error.message);
  }
}

let [isUpdating, isDueAgain] = [false, false];

/** Runs one refresh at a time, so that a slow answer never overwrites a later one. */
async function update() {
  isDueAgain = isUpdating;
  if (isUpdating || isAskingForToken) return;
  isUpdating = true;
  await refreshAll();
  isUpdating = false;
  if (isDueAgain) update();
}

const theme = /** @type {HTMLSelectElement} */ (element("#theme"));
theme.value = localStorage.getItem(THEME) ?? "system";
document.documentElement.dataset.theme = theme.value;
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem(THEME, theme.value);
});

element("#sign-out").addEventListener("click", () => {
  setToken(null);
  // So that no answer which is under way can show up afterwards.
  location.reload();
});

for (const event of ["hashchange", "acted"]) addEventListener(event, update);
document.addEventListener("visibilitychange", update);
setInterval(() => document.hidden || isUpdating || update(), PERIOD_MS);
update();
