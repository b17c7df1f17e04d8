// Where REVERSED is set, a glob finds skills in the other order, as it may do by chance.
const fs = require("node:fs");

const { lstat } = fs.promises;
const FIRST = process.env.REVERSED ? /review|skill-creator/ : /deploy|antigravity-support/;

fs.promises.lstat = async (path, ...rest) => {
  if (String(path).endsWith("SKILL.md") && !FIRST.test(path)) {
    await new Promise((done) => setTimeout(done, 50));
  }
  return lstat(path, ...rest);
};
require("node:module").syncBuiltinESMExports();
