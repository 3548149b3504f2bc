// Keeps an active job's page current. Only [data-live] elements are replaced, so a click on a button is never lost.
const POLL_MILLISECONDS = 1000;

async function refreshJob() {
  const response = await fetch(location.href, { redirect: "manual" });
  if (response.status >= 500) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // The job has ended, or the login has expired. Reloading shows the result or the login form.
  if (!page.querySelector("#job[data-active]")) return location.reload();
  for (const element of document.querySelectorAll("[data-live]")) {
    element.replaceWith(page.getElementById(element.id));
  }
}

function scheduleRefresh() {
  // A network error is retried at the next poll.
  setTimeout(() => refreshJob().catch(console.warn).finally(scheduleRefresh), POLL_MILLISECONDS);
}

scheduleRefresh();
