// Run several scripts in one process, so that an SDK's slow import is paid once.
// Each argument is a JSON list: a script's path, then its arguments.
import { pathToFileURL } from "node:url";

for (const [index, variant] of process.argv.slice(2).entries()) {
  const argv = JSON.parse(variant);
  process.argv = [process.execPath, ...argv];
  // A module runs once per URL.
  await import(`${pathToFileURL(argv[0])}?variant=${index}`);
}
