import js from "@eslint/js";
import globals from "globals";

const NEVER_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Text from a profile must never be parsed as markup. Use h() from ui/dom.",
}));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-restricted-properties": ["error", ...NEVER_MARKUP],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
