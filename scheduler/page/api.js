// The token travels in a header, never in a cookie, so no other site can make a request that carries it.

export class SignedOut extends Error {}

// A new tab asks the open ones for the token, which is then kept on no disk for longer than they are open.
const tabs = new BroadcastChannel("headrace-token");

export function shareToken(onChange) {
  tabs.onmessage = ({ data }) => {
    if (!data.isRequest) {
      keep(data.token);
      onChange();
    } else if (sessionStorage.token) tabs.postMessage({ token: sessionStorage.token });
  };
  if (!sessionStorage.token) tabs.postMessage({ isRequest: true });
}

function keep(token) {
  if (token) sessionStorage.token = token;
  else sessionStorage.removeItem("token");
}

export function setToken(token) {
  keep(token);
  tabs.postMessage({ token });
}

export async function call(path, method = "GET") {
  const { token } = sessionStorage;
  if (!token) throw new SignedOut();
  const isSendable = /^[ -~]+$/.test(token);
  const reply = isSendable && (await fetch(`api/v1/${path}`, { method, headers: { authorization: `Bearer ${token}` } }));
  if (!reply || reply.status === 401) {
    keep(null);
    throw new SignedOut("The cluster refused that token.");
  }
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}
