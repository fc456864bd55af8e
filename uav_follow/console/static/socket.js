// The WebSocket connections to the vehicle. Nothing is queued, so no command outlives its connection.

const INVALID_TOKEN_CLOSE_CODE = 4401;
const VIEWER_LIMIT_CLOSE_CODE = 4429;
const RETRY_DELAY_MS = 500;
const CONNECT_TIMEOUT_MS = 4000;

/** Reconnects automatically, also after `receiveTimeoutMs`, because a lost radio link raises no close event. */
export class ReconnectingSocket {
  constructor(path, { receiveTimeoutMs, getToken, onMessage, onRejected = () => {} }) {
    Object.assign(this, { path, receiveTimeoutMs, getToken, onMessage, onRejected });
    this.socket = null;
    this.reconnectTimer = null;
  }

  open() {
    this.close();
    const socket = new WebSocket(new URL(this.path, location.href).href.replace(/^http/, "ws"));
    this.socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.send({ token: this.getToken() });
    socket.onmessage = ({ data }) => {
      this.reopenAfter(this.receiveTimeoutMs);
      this.onMessage(typeof data === "string" ? JSON.parse(data) : data, socket);
    };
    socket.onclose = ({ code }) => {
      this.close();
      if (code !== INVALID_TOKEN_CLOSE_CODE) this.reopenAfter(RETRY_DELAY_MS);
      if (code === INVALID_TOKEN_CLOSE_CODE || code === VIEWER_LIMIT_CLOSE_CODE) this.onRejected(code === VIEWER_LIMIT_CLOSE_CODE ? "viewer_limit" : "invalid_token");
    };
    this.reopenAfter(CONNECT_TIMEOUT_MS);
  }

  close() {
    clearTimeout(this.reconnectTimer);
    if (!this.socket) return;
    this.socket.onopen = this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    this.socket = null;
  }

  /** Returns whether the socket was open. */
  send(message) {
    const isOpen = this.socket?.readyState === WebSocket.OPEN;
    if (isOpen) this.socket.send(JSON.stringify(message));
    return isOpen;
  }

  reopenAfter(delayMs) {
    clearTimeout(this.reconnectTimer);
    this.reconnectTimer = setTimeout(() => this.open(), delayMs);
  }
}

/** Persists the token. A token in the URL fragment is removed from it, which keeps it out of the history. */
export const tokenStore = {
  get: () => localStorage.getItem("token") ?? "",
  set: (token) => localStorage.setItem("token", token),
  importFromUrl() {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    if (token === null) return;
    this.set(token);
    history.replaceState(null, "", location.pathname);
  },
};
