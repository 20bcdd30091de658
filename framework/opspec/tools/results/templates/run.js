// The list of tests. All of its state is in the address, so links, reloads and Back all work.
"use strict";
const { tests, legend } = JSON.parse(document.getElementById("data").textContent);
const [section, list, more] = ["tests", "list", "more"].map(id => document.getElementById(id));
const form = document.forms[0], fields = form.elements;
const FILTERS = ["search", "spec", "target", "dtype", "outcome", "cause"], PAGE = 200;
let found = [];

for (const test of tests) {
  test.id = test.name ? `${test.spec}::${test.name}` : test.spec;
  test.text = [test.id, test.dtype, test.status].join(" ").toLowerCase();
}

// Strings become text nodes, so nothing from a run is ever read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A whole name finds that test alone. A word matches from the start of a word: f16, not bf16.
function searched(text) {
  const query = text.trim().toLowerCase().replace(/^['"]|['"]$/g, "");
  const named = tests.filter(test => [test.id, test.name].some(n => n.toLowerCase() === query));
  if (query && named.length) return named;
  const patterns = query.split(/\s+/).map(word => new RegExp(
    (/^[a-z0-9]/.test(word) ? "(?<![a-z0-9])" : "") + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")));
  return tests.filter(test => patterns.every(pattern => pattern.test(test.text)));
}

function isChosen(test) {
  const is = (name, ...values) => ["", ...values].includes(fields[name].value);
  return is("spec", test.spec) && is("target", test.target) && is("dtype", test.dtype)
    && is("cause", String(test.cause))
    && is("outcome", test.kind, test.status === "weak pass" ? "weak" : "");
}

function address(test) {
  const state = FILTERS.map(name => [name, fields[name].value]).concat([["test", test?.id]]);
  return "#" + new URLSearchParams(state.filter(([, value]) => value));
}

function heatMap(map) {
  const side = Math.min(Math.floor(384 / Math.max(map.rows, map.columns)), 32);
  const image = element("img", {
    src: map.image, alt: `Where ${map.output} is wrong`,
    width: Math.max(map.columns * side, 24), height: Math.max(map.rows * side, 24),
  });
  const colours = legend.map(([label, colour]) =>
    element("span", {}, element("i", { style: `background: ${colour}` }), label));
  const key = element("div", { className: "legend" }, "Error, in tolerances:", ...colours);
  return element("figure", {}, element("figcaption", {}, `${map.output}. ${map.axes}`, key), image);
}

function command(text) {
  const code = element("pre", { tabIndex: 0 }, text);
  const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
  code.onfocus = () => getSelection().selectAllChildren(code);
  button.onclick = () => {
    getSelection().selectAllChildren(code);
    // The clipboard's newer interface is missing from a page that is served without HTTPS.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  };
  return element("div", { className: "rerun" }, code, button);
}

function body(test) {
  const note = text => element("p", {}, text);
  return [
    test.reason && note(`Known: ${test.reason}`),
    test.entries && note(`Listed at ${test.entries.join(", ")}`),
    ...(test.warnings ?? []).map(warning => note(`A wrong result could pass too: ${warning}`)),
    test.message && element("pre", { tabIndex: 0 }, test.message),
    test.rerun && command(test.rerun),
    ...(test.heat_maps ?? []).map(heatMap),
    element("p", { className: "dim" }, element("a", { href: address(test) }, test.id)),
  ].filter(Boolean);
}

function row(test) {
  const used = test.share && element("span", { className: "used", title: "Tolerance used" },
    element("span", { className: "bar", style: `--share: ${100 * Math.min(test.used, 1)}%` }),
    element("span", {}, test.share));
  const summary = element("summary", {}, used, element("b", {}, test.status), ` ${test.name} `,
    element("span", { className: "dim" }, test.spec));
  const kind = test.status === "weak pass" ? "weak" : test.kind;
  const details = element("details", { className: kind }, summary);
  summary.onclick = event => {
    event.preventDefault();
    details.open = !details.open;
    if (details.open) choose(details, test);
    else details.classList.remove("chosen");
    history.replaceState(null, "", address(details.open ? test : null));
  };
  return details;
}

function choose(details, test) {
  details.replaceChildren(details.firstChild, ...body(test));
  list.querySelector(".chosen")?.classList.remove("chosen");
  details.classList.add("chosen");
  details.open = true;
}

function extend(count) {
  const rows = document.createDocumentFragment();
  for (const test of found.slice(list.children.length, count)) rows.append(row(test));
  list.append(rows);
  more.hidden = list.children.length === found.length;
  const [shown, matching, all] = [list.children, found, tests].map(each => each.length.toLocaleString("en"));
  fields.shown.value = more.hidden ? `${matching} of ${all}` : `the first ${shown} of ${matching}`;
}

function filter() {
  found = searched(fields.search.value).filter(isChosen);
  list.replaceChildren();
  extend(PAGE);
}

// Shows the test that the address names, or else the first that did not plainly pass.
function follow() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const name of FILTERS) {
    fields[name].value = state.get(name) ?? "";
    if (fields[name].selectedIndex < 0) fields[name].value = "";
  }
  filter();
  if (!location.hash) return;
  let place = found.findIndex(test => test.id === state.get("test"));
  if (place >= 5 * PAGE) {  // too far down to list all before it
    fields.search.value = state.get("test");
    filter();
    place = 0;
  }
  if (place < 0 && !state.has("test") && found.length && found[0].status !== "passed") place = 0;
  if (place >= PAGE) extend(place + PAGE);
  const details = list.children[place], heading = section.firstElementChild;
  if (details) choose(details, found[place]);
  (details?.firstChild ?? heading).focus({ preventScroll: true });
  (place > 0 ? details : heading).scrollIntoView();
}

function refilter() {
  filter();
  history.replaceState(null, "", address());
}

section.hidden = false;
form.onsubmit = event => event.preventDefault();
form.oninput = refilter;
fields.clear.onclick = () => { form.reset(); refilter(); };
more.onclick = () => {
  const next = list.children.length;
  extend(next + 5 * PAGE);
  list.children[next].firstChild.focus();
};
addEventListener("hashchange", follow);
addEventListener("click", event => {
  if (event.target.closest("a")?.hash === location.hash) follow();
});
follow();
