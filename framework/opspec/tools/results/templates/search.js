// The search. It tries the narrowest reading of the query first, and stops at one that finds a test.

const escapePattern = text => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

// What a search looks at, in lower case. It is made on the first search, to open the page sooner.
function indexTest(test, outcomes) {
  const lower = texts => texts.flat().filter(Boolean).map(text => text.toLowerCase());
  const outcome = test.change ?? test.kind;
  const states = test.isOld ? [] : [test.kind, test.status, test.status.replaceAll(" ", "_")];
  const label = lower([test.id, test.dtypes, outcome, states]).join(" ");
  return {
    id: test.id.toLowerCase(),
    names: lower([test.id, test.name, test.case, test.case && `${test.spec}::${test.case}`]),
    outcomes: lower([outcome, outcomes[outcome]]),
    label,
    report: lower([label, test.remark, test.reason, test.warnings, test.message]).join(" "),
  };
}

// A word matches from the start of a word: f16, not bf16.
function matchWords(query, key) {
  const patterns = query.split(/\s+/).map(word =>
    new RegExp((/^[a-z0-9]/.test(word) ? "(?<![a-z0-9])" : "") + escapePattern(word)));
  return index => patterns.every(pattern => pattern.test(index[key]));
}

// norm[f16] finds norm[N8-f16-cpu], but neither norm[bf16-cpu] nor layer_norm[f16-cpu].
function matchParts(query) {
  const [, stem, label] = query.match(/^([^\s[]+)\[(.+)\]$/) ?? [];
  if (!stem) return () => false;
  const patterns = [
    `(^|[/:])${escapePattern(stem)}\\[`,
    ...label.split("-").map(part => `[[-]${escapePattern(part)}[\\]-]`),
  ].map(pattern => new RegExp(pattern));
  return index => patterns.every(pattern => pattern.test(index.id));
}

function searchTests(tests, text, outcomes) {
  const unquote = word => word.replace(/^['"]|['"]$/g, "");
  const query = unquote(text.trim().toLowerCase());
  if (!query) return tests;
  for (const test of tests) test.index ??= indexTest(test, outcomes);
  const pastedIds = query.split(/\s+/).map(unquote).filter(word => word.includes("::"));
  const readings = [
    index => index.names.includes(query) || index.outcomes.includes(query),
    index => pastedIds.includes(index.id),  // in a whole line from the terminal
    matchParts(query),
    matchWords(query, "label"),
    // A name that is not there must not find a report that happens to quote it.
    pastedIds.length ? () => false : matchWords(query, "report"),
  ];
  for (const matches of readings) {
    const found = tests.filter(test => matches(test.index));
    if (found.length) return found;
  }
  return [];
}
