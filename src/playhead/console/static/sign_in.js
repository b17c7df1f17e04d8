// The token of a sign-in link is its fragment, which the browser does not send.
function redeem() {
  const form = document.getElementById("sign-in");
  form.elements.link.value = location.hash.slice(1);
  if (!form.elements.link.value) return;
  history.replaceState(null, "", location.pathname);
  form.submit();
}

addEventListener("hashchange", redeem);
redeem();
