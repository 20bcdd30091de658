// The list of tests. All of its state is in the address, so links, reloads and Back all work.
//
// The address has the filters, and a `test` for each open one. An empty `test` says that none is
// open. With no `test` at all, as in the page's own links, the first that needs a look is opened.
const { tests, legend, outcomes } = JSON.parse(document.getElementById("data").textContent);
const [section, notes, list, more] = ["tests", "notes", "list", "more"].map(id => document.getElementById(id));
const form = document.forms[0], fields = form.elements, heading = section.firstElementChild;
const links = [...document.querySelectorAll("a[href^='#']")];
const FILTERS = ["search", "spec", "target", "dtype", "outcome", "cause"], PAGE = 200;
let found = [];
let opened = new Map();  // each open test's row, the latest last

for (const test of tests) test.id = test.name ? `${test.spec}::${test.name}` : test.spec;

// As --dtype does, it keeps a test that has no dtype. A cell of the matrix may ask for its column.
function hasDtype(test, dtype) {
  if (dtype.startsWith("column:")) return dtype === `column:${test.column ?? ""}`;
  return !dtype || !test.dtypes || test.dtypes.includes(dtype);
}

function findTests() {
  const [search, spec, target, dtype, outcome, cause] = FILTERS.map(name => fields[name].value);
  const is = (wanted, value) => !wanted || wanted === value;
  const hasOutcome = test =>
    is(outcome, test.change ?? test.kind) || (outcome === "weak" && test.colour === "weak");
  return searchTests(tests, search, outcomes).filter(test => is(spec, test.spec)
    && is(target, test.target) && is(cause, test.cause) && hasDtype(test, dtype) && hasOutcome(test));
}

function addNote(...parts) {
  notes.append(element("p", {}, ...parts));
}

function explainNoMatch() {
  const query = fields.search.value.trim(), count = searchTests(tests, query, outcomes).length;
  if (!query) return addNote("No test matches all of these filters.");
  if (!count) return addNote(`No test matches “${query}”.`);
  const button = element("button", { type: "button" }, `Show the ${count.toLocaleString("en")} outside them`);
  button.onclick = () => {
    form.reset();
    fields.search.value = query;
    fields.search.focus();
    applyForm();
  };
  addNote(`No test matches “${query}” within these filters. `, button);
}

function saveAddress() {
  const filters = FILTERS.map(name => [name, fields[name].value]).filter(([, value]) => value);
  const ids = opened.size ? [...opened.keys()].map(test => test.id) : [""];
  history.replaceState(null, "", "#" + new URLSearchParams([...filters, ...ids.map(id => ["test", id])]));
}

// The summary stays in place, or it would lose the focus.
function setOpen(row, test, isOpen) {
  if (isOpen && row.children.length === 1) row.append(...drawReport(test, legend));
  row.open = isOpen;
  if (isOpen) opened.set(test, row);
  else opened.delete(test);
  list.querySelector(".chosen")?.classList.remove("chosen");
  [...opened.values()].at(-1)?.classList.add("chosen");
}

function extendList(count) {
  const rows = found.slice(list.children.length, count).map(test => {
    const row = drawRow(test);
    row.firstChild.onclick = event => {
      event.preventDefault();
      setOpen(row, test, !row.open);
      saveAddress();
    };
    return row;
  });
  list.append(...rows);
  more.hidden = list.children.length === found.length;
  const [shown, matching, all] = [list.children, found, tests].map(each => each.length.toLocaleString("en"));
  fields.shown.value = more.hidden ? `${matching} of ${all}` : `the first ${shown} of ${matching}`;
}

function showTests(matching, toOpen = []) {
  // One that is too far down to list all before it comes first.
  const far = toOpen.filter(test => matching.indexOf(test) >= 5 * PAGE);
  found = [...new Set([...far, ...matching])];
  const places = toOpen.map(test => found.indexOf(test));
  opened = new Map();
  list.replaceChildren();
  extendList(PAGE * (1 + Math.floor(Math.max(0, ...places) / PAGE)));
  for (const place of places) setOpen(list.children[place], found[place], true);
}

function applyForm() {
  notes.replaceChildren();
  showTests(findTests());
  if (!found.length) explainNoMatch();
  saveAddress();
}

// Says whether this page has all that the address asks for.
function fillForm(state) {
  let isKnown = true;
  form.reset();
  for (const [name, value] of state) {
    if (name === "test") continue;
    const isFilter = FILTERS.includes(name);
    if (isFilter) fields[name].value = value;
    if (isFilter && !(fields[name].selectedIndex < 0)) continue;
    if (isFilter) fields[name].value = "";
    addNote(`The link asks for ${isFilter ? `the ${name} “${value}”` : `“${name}”`}, which is not in this page.`);
    isKnown = false;
  }
  return isKnown;
}

function findNamedTests(ids) {
  return ids.flatMap(id => {
    const test = tests.find(each => each.id === id);
    const named = test ? [test] : tests.filter(each => each.name === id);
    if (!named.length) addNote(`The link asks for the test “${id}”, which is not in this page.`);
    return named;
  });
}

// What is not there gets a note, and nothing else is opened in its place.
function showAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  notes.replaceChildren();
  let matching = fillForm(state) ? findTests() : [];
  const toOpen = findNamedTests(state.getAll("test").filter(Boolean));
  if (toOpen.some(test => !matching.includes(test))) {
    addNote("The link's filters leave out its test, so they were cleared.");
    form.reset();
    matching = tests;
  }
  const first = matching[0];
  if (location.hash && !state.has("test") && first && !first.isOld && first.status !== "passed") toOpen.push(first);
  showTests(matching, toOpen);
  if (!found.length && !notes.children.length) explainNoMatch();
}

function focusList() {
  const row = list.querySelector(".chosen");
  (row?.firstChild ?? heading).focus({ preventScroll: true });
  (row?.previousSibling && !notes.children.length ? row : heading).scrollIntoView();
}

function followAddress() {
  showAddress();
  const link = links[history.state?.leftBy];
  if (link) link.focus();
  else if (location.hash) focusList();
}

section.hidden = false;
form.onsubmit = event => event.preventDefault();
form.oninput = applyForm;
fields.clear.onclick = () => { form.reset(); applyForm(); };
more.onclick = () => {
  const next = list.children.length;
  extendList(next + 5 * PAGE);
  list.children[next].firstChild.focus();
};
addEventListener("click", event => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.hash !== location.hash) {
    history.replaceState({ leftBy: links.indexOf(link) }, "");  // so that Back can give it the focus
    history.pushState(null, "", link.hash);
  }
  showAddress();
  focusList();
});
addEventListener("popstate", followAddress);
followAddress();
