// All suites share one browser, since starting it takes longer than most of them.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { after, test } from "node:test";
import { launch, visit } from "./support.js";

const browser = await launch();

/** A test of a page. It also fails on an error, a request, or an element that came from a name. */
const onPage = (name, path, fragment, body, options) =>
  test(name, async () => {
    const { page, faults } = await visit(browser, path, fragment, {
      reducedMotion: "reduce",
      ...options,
    });
    page.setDefaultTimeout(20_000);
    try {
      await body(page);
      assert.equal(await page.locator("img, b").count(), 0);
    } finally {
      await page.close();
      assert.deepEqual(faults, []);
    }
  });

const names = readdirSync(new URL("suites", import.meta.url));
const modules = await Promise.all(names.map((name) => import(`./suites/${name}`)));
after(() => browser.close());
modules.forEach(({ suite }) => suite(onPage));
