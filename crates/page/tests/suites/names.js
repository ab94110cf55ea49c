import assert from "node:assert/strict";
import { test } from "node:test";
import { shorten, shortenRetainer } from "#ui/names";

const VECTOR =
  "std::vector<std::pair<int, app::Entry>, std::allocator<std::pair<int, app::Entry> > >::push_back";
const DROP = "<alloc::vec::Vec<app::cache::Entry> as core::ops::drop::Drop>::drop";

export function suite() {
  test("a name loses its arguments and its path as room runs out", () => {
    for (const [name, room, expected] of [
      [VECTOR, 200, VECTOR],
      [VECTOR, 30, "std::vector<…>::push_back"],
      [VECTOR, 10, "push_back"],
      [DROP, 40, "<Vec<Entry> as Drop>::drop"],
      [DROP, 14, "Vec<…>::drop"],
      ["app::server::serve (async)", 5, "serve (async)"],
      ["geometry::Point<double>::operator<<", 24, "Point<…>::operator<<"],
    ]) {
      assert.equal(shorten(name, room), expected);
    }
  });

  test("a retainer keeps its kind", () => {
    const label = "mutable std::sync::Mutex<app::Pool> from app::database::connect";
    assert.equal(shortenRetainer(label, 30), "mutable Mutex<…> from connect");
  });

  test("a name that is all in brackets keeps its words", () => {
    const closure = "<Data.HashMap.Internal.Strict.Extra.sat_s1a2b3c>";
    assert.equal(shorten(closure, 44), closure);
  });

  test("a name with unmatched brackets keeps its end", () => {
    assert.equal(shorten("a>>b)::last", 5), "last");
    assert.equal(shorten("<".repeat(20_000), 5), "<<…");
  });
}
