// The shell commands that the page prints.
import { folder, hasFailed, resume } from "data";
import { byId, element } from "dom";
import { get, watch } from "store";

const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

// The whole folder may have been moved here, or only the page: the reader can say which.
const path = location.href.match(/^file:\/\/(\/(?!\w:)[^#?]*)\/report\.html([#?]|$)/)?.[1] ?? "";
// Unlike decodeURIComponent, this takes a % that stands for itself.
const here = new URLSearchParams(`=${path.replace(/[+&]/g, encodeURIComponent)}`).get("");
const hasMoved = Boolean(here) && here !== folder;
const runFolder = () => quoted(hasMoved && !get("folder") ? here : folder);

function block(text) {
  const copy = element("button", { onclick: () => navigator.clipboard.writeText(text) }, "Copy");
  return element(
    "div",
    { className: "command" },
    element("pre", {}, text),
    navigator.clipboard && copy,
  );
}

export function commandsOf(test) {
  const blocks = [block(test.command.split("\0").join(quoted(test.id)))];
  if (test.op && hasFailed(test))
    blocks.push(block(`torch-conform repro ${runFolder()} ${quoted(test.id)}`));
  return blocks;
}

byId("moved").hidden = byId("moved").nextElementSibling.hidden = !hasMoved;
watch(["folder"], () => byId("resume")?.replaceChildren(block(`${resume} ${runFolder()}`)));
