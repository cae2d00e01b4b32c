import js from "@eslint/js";
import globals from "globals";

const textStaysText = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  { ignores: [".venv*/", ".peers/", ".tools/", "gpudash/widgets/bundle/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: "error", "prefer-const": "error", "no-restricted-properties": ["error", ...textStaysText] },
  },
];
