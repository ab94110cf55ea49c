// The usual kinds of column for a table.

import { share } from "#ui/format";
import { bar } from "#ui/parts";

/** @import { Column } from "#ui/table" */
/** @import { Child } from "#ui/dom" */

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @param {(amount: number) => string} format
 * @param {{hint?: string, width?: number}} [more]
 * @returns {Column<Row>}
 */
export const numberColumn = (title, value, format, more) => ({
  title,
  width: 84,
  value,
  cell: (row) => format(value(row)),
  ...more,
});

/**
 * An amount with its share of `whole`.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @param {(amount: number) => string} format
 * @param {number} whole
 * @param {{hint?: string, width?: number}} [more]
 * @returns {Column<Row>}
 */
export const shareColumn = (title, value, format, whole, more) => ({
  title,
  width: Math.max(144, 72 + 8 * format(whole).length),
  value,
  cell: (row) => value(row) > 0 && bar(format(value(row)), share(value(row), whole)),
  ...more,
});

/** @type {<Row>(title: string, value: (row: Row) => string, cell: (row: Row) => Child) => Column<Row>} */
export const textColumn = (title, value, cell) => ({ title, value, cell });

/** @param {number} letters Gives the pixels for so much code, and for a line number or an indent. */
export const textWidth = (letters) => Math.max(100, 58 + 7.3 * letters);
