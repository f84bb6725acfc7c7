// Redirects `/console` to this browser's session, whose id is in `localStorage`. Unlike a cookie,
// that storage is not shared with the host's other ports, where an agent may listen.
const match = location.pathname.match(/^(.*\/console)\/([0-9a-f]{32})\/$/);
if (match) {
  localStorage.setItem(match[1], match[2]);
} else {
  const sessionId = localStorage.getItem(location.pathname);
  // An ended session redirects back here, and an open one stores its id again.
  localStorage.removeItem(location.pathname);
  if (sessionId) location.replace(`console/${sessionId}/`);
}
