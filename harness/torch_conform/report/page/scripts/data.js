// The run's tests, from the rows that rows.py wrote.
import { byId } from "dom";

export const { rows, texts, lists, entries, dtypes, marks, folder, resume } = JSON.parse(
  byId("data").textContent,
);
/** The filters' and the map's name for the dtype of a test that has none. */
const NO_DTYPE = "other";
const order = Object.keys(marks);

export const tests = rows.map((row) => {
  const [head, name, suite, status, mark, reason, remarks, op, dtype, bound, cause, command] = row;
  return {
    id: head ? `${texts[head]}::${name}` : name,
    suite: texts[suite],
    status: texts[status],
    mark: texts[mark],
    severity: order.indexOf(texts[mark]),
    op: texts[op],
    dtype: texts[dtype] || NO_DTYPE,
    /** The share of its bound that a pass used, or that a failure's error is. */
    bound,
    cause,
    command: texts[command],
    // The rest are indexes in `entries` and `texts`, so that a search reads each text once.
    reason,
    remarks,
    entries: lists[row[12]],
    fallbacks: lists[row[13]],
    kernels: lists[row[14]],
    detail: lists[row[15]],
  };
});

/** The dtypes that these tests have, in the usual order. */
export function dtypesOf(tests) {
  const present = new Set(tests.map((test) => test.dtype));
  return [...Object.keys(dtypes), NO_DTYPE].filter((dtype) => present.has(dtype));
}

export const hasFailed = (test) => !["pass", "skip", "not_run"].includes(test.status);
export const percent = (share) => (share && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);
export const times = (share) =>
  share < 1e5
    ? share.toLocaleString("en", { maximumSignificantDigits: 3 })
    : share.toExponential(0);
