// Runs before the first paint, so that the other theme never flashes.
try {
  document.documentElement.dataset.theme = localStorage.getItem("playhead-theme") ?? "";
} catch {
  // Storage is blocked, so the system's theme applies.
}
