// How well texts match a query. Every word of it must be found, and exact matches rank first.

const [NONE, PART, WORD, WHOLE] = [0, 1, 2, 3];

export const wordsOf = (query) => query.toLowerCase().split(/\s+/).filter(Boolean);

/** Returns a function from a text to a rank: `aten::add` is a word in "aten::add.out", and part of "aten::addmm". */
export function rankerOf(word) {
  const escaped = word.replace(
    /[^\w]/g,
    (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const [part, alone] = [escaped, `(?<!\\w)${escaped}(?!\\w)`].map(
    (source) => new RegExp(source, "i"),
  );
  return (text) => {
    if (!part.test(text)) return NONE;
    return text.length === word.length ? WHOLE : alone.test(text) ? WORD : PART;
  };
}

/** `aten::add` and `torch.add` are both the operator `add`. */
export const operatorIn = (word) => word.replace(/^(aten::|aten\.|torch\.)(?=.)/, "");

/** The sum of the words' ranks, or 0 if one has none. */
export function total(ranks) {
  return ranks.every(Boolean) ? ranks.reduce((sum, rank) => sum + rank, 1) : NONE;
}

/** Returns a function from a list of texts to a rank. */
export function matcher(query) {
  const rankers = wordsOf(query).map(rankerOf);
  return (texts) => total(rankers.map((rank) => Math.max(NONE, ...texts.map(rank))));
}
