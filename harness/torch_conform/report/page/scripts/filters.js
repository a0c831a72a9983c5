// Which tests the view selects, and in what order.
import { entries, tests, texts } from "data";
import { operatorIn, rankerOf, total, wordsOf } from "search";
import { get } from "store";

const names = (indexes, name) => indexes.some((index) => texts[index] === name);

const KEEPS = {
  suite: (test, suite) => test.suite === suite,
  status: (test, status) => status === "all" || status === test.status || status === test.mark,
  dtype: (test, dtype) => test.dtype === dtype,
  owner: (test, owner) => test.entries.some((index) => entries[index].owner === owner),
  fallback: (test, which) =>
    which === "none"
      ? !test.fallbacks.length
      : which === "any"
        ? test.fallbacks.length
        : names(test.fallbacks, which),
  // Links set these, which have no control.
  op: (test, op) => test.op === op,
  cause: (test, cause) => test.cause === Number(cause),
  entry: (test, entry) => test.entries.includes(Number(entry)),
  reason: (test, reason) => texts[test.reason] === reason,
  kernel: (test, kernel) => names(test.kernels, kernel),
  file: (test, file) => test.id === file || test.id.startsWith(`${file}::`),
};
export const FILTERS = [...Object.keys(KEEPS), "q"];
const hasUnexpected = tests.some((test) => test.mark === "unexpected");

/** A key's value. Until something is asked for, the list shows what is unexpected. */
export function valueOf(key) {
  if (key !== "status" || get(key)) return get(key);
  return hasUnexpected && !FILTERS.some(get) ? "unexpected" : "all";
}

export function kept(keys) {
  const asked = keys
    .filter((key) => KEEPS[key] && valueOf(key))
    .map((key) => [KEEPS[key], valueOf(key)]);
  return tests.filter((test) => asked.every(([keeps, value]) => keeps(test, value)));
}

/** The best matches of the search come first, then the worst results, then the first causes. */
export function selected() {
  const rankers = wordsOf(get("q")).map(testRankerOf);
  return kept(FILTERS)
    .map((test) => [total(rankers.map((rank) => rank(test))), test])
    .filter(([rank]) => rank)
    .sort(
      ([first, a], [second, b]) => second - first || a.severity - b.severity || a.cause - b.cause,
    )
    .map(([, test]) => test);
}

function testRankerOf(word) {
  const rank = rankerOf(word);
  const [ofTexts, op] = [texts.map(rank), operatorIn(word)];
  const ofEntries = entries.map(({ reason, owner, link }) =>
    Math.max(...[reason, owner, link].map(rank)),
  );
  const best = (indexes, ranks) => indexes.reduce((most, index) => Math.max(most, ranks[index]), 0);
  return (test) => {
    const name = operatorIn(test.op.toLowerCase());
    if (name === op || name.endsWith(`.${op}`)) return name === op ? 9 : 8;
    const onTheRow = Math.max(
      rank(test.id),
      best([test.reason, test.remarks], ofTexts),
      best(test.entries, ofEntries),
    );
    const inside = Math.min(2, Math.max(best(test.detail, ofTexts), best(test.kernels, ofTexts)));
    // Of two matches that are as exact, the one that can be seen on the row comes first.
    return Math.max(onTheRow && 2 * onTheRow + 1, 2 * inside);
  };
}
