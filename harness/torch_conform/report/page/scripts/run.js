// Starts report.html.
import { start } from "controls";
import { FILTERS, valueOf } from "filters";
import { UNFOLDED } from "list";
import "keyboard";
import "map";
import "tables";

start({ shown: valueOf, resets: (key) => (FILTERS.includes(key) ? UNFOLDED : {}) });
