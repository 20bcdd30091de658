// A test's line in the list, and what it opens to.

// Strings become text nodes, so nothing from a run is ever read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function drawHeatMap(map, legend) {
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

// The list opens at the first wrong layer, which may be far down.
function drawLayers(layers) {
  const rows = layers.map(([name, ops, colour, bar, share], n) => element("tr", { className: colour },
    element("td", { className: "dim" }, `${n + 1}`),
    element("td", {}, element("span", { className: "bar", style: `--share: ${bar}%` }), element("b", {}, share)),
    element("th", { scope: "row" }, name, " ", element("span", { className: "dim" }, ops))));
  const caption = `${layers.length} layers: the share of its tolerance that each uses, from the device's own inputs to it`;
  const list = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: "Layers" },
    element("table", {}, element("tbody", {}, ...rows)));
  const wrong = rows.find(row => row.className === "failed");
  if (wrong) requestAnimationFrame(() => { list.scrollTop = wrong.offsetTop - list.clientHeight / 3; });
  return element("figure", { className: "layers" }, element("figcaption", {}, caption), list);
}

function drawCommand(text) {
  const code = element("pre", { tabIndex: 0 }, text);
  const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
  code.onfocus = () => getSelection().selectAllChildren(code);
  button.onclick = () => {
    getSelection().selectAllChildren(code);
    // The clipboard's newer interface is missing from a page that is served without HTTPS.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  };
  button.onblur = () => { button.textContent = "Copy"; };
  return element("div", { className: "rerun" }, code, button);
}

// Lines wrap unless they are indented, as tables and quoted source are.
function drawMessage(test) {
  const lines = test.message.split(/(^\S.*)/m);
  const report = element("pre", { tabIndex: 0, className: test.isOld ? "dim" : "" });
  lines.forEach((text, n) => report.append(n % 2 ? element("span", {}, text) : text));
  return report;
}

function drawReport(test, legend) {
  const note = text => element("p", {}, text);
  const old = test.change === "mended" ? "It no longer fails." : "It is no longer in the run.";
  const link = "#" + new URLSearchParams({ test: test.id });
  return [
    test.isOld && note(`${old}${test.message ? " This is the earlier run's report:" : ""}`),
    test.change && !test.isOld && !test.message && note(`Now: ${test.status}`),
    test.reason && note(`Known: ${test.reason}`),
    test.entries && note(`Listed at ${test.entries.join(", ")}`),
    ...(test.warnings ?? []).map(warning => note(`A wrong result could pass too: ${warning}`)),
    test.replaced && note(`Replaced by other ops, or guarded: ${test.replaced.join(", ")}`),
    test.message && drawMessage(test),
    test.rerun && drawCommand(test.rerun),
    test.layers && drawLayers(test.layers),
    ...(test.heat_maps ?? []).map(map => drawHeatMap(map, legend)),
    element("p", { className: "dim" }, element("a", { href: link }, test.id)),
  ].filter(Boolean);
}

function drawRow(test) {
  const used = test.share && !test.isOld && element("span", { className: "used", title: "Tolerance used" },
    element("span", { className: "bar", style: `--share: ${test.bar ?? 0}%` }),
    element("span", {}, test.share));
  const summary = element("summary", {}, used, element("b", {}, test.change ?? test.status),
    ` ${test.name ?? ""} `,
    element("span", { className: "dim" }, test.spec, test.remark && ` · ${test.remark}`));
  return element("details", { className: test.colour ?? test.kind }, summary);
}
