// All suites share one tab, since opening one takes longer than most of their tests.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { IS_FIREFOX, launch, settle, WINDOW } from "./support.js";

const browser = await launch();
const page = await browser.newPage({ ...WINDOW, reducedMotion: IS_FIREFOX ? null : "reduce" });
page.setDefaultTimeout(15_000);
const faults = [];
page.on("console", (it) => ["error", "warning"].includes(it.type()) && faults.push(it.text()));
page.on("pageerror", (error) => faults.push(error.stack));
page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
page.on("request", (request) => {
  const isOwn = request.url().startsWith(request.isNavigationRequest() ? "file:" : "data:");
  if (!isOwn) faults.push(`request: ${request.url()}`);
});

/** A test of a page. It also fails on an error, a request, or an element that came from a name. */
const onPage = (name, path, fragment, body) =>
  test(name, async () => {
    try {
      // Without the query, a change of fragment alone would not load the page afresh.
      await page.goto(`${pathToFileURL(path)}?${encodeURIComponent(name)}#${fragment}`);
      await settle(page);
      await body(page);
      assert.equal(await page.locator("img, b").count(), 0);
    } finally {
      if (page.viewportSize().width !== WINDOW.viewport.width)
        await page.setViewportSize(WINDOW.viewport);
      assert.deepEqual(faults.splice(0), []);
    }
  });

const names = readdirSync(new URL("suites", import.meta.url));
const modules = await Promise.all(names.map((name) => import(`./suites/${name}`)));
after(() => browser.close());
modules.forEach(({ suite }) => suite(onPage));
