// Seeking and playback. The server decodes the frames, so every codec plays and each frame index is exact.

// A frame at full resolution replaces the preview after this time without a request.
const SHARPEN_DELAY_MS = 150;

/** Requests `path` with `parameters` as its query. A failure throws the server's message. */
export async function sendRequest(method, path, parameters = {}) {
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { method });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** `onFrame` receives `{ image, index, stamp_s, boxes }`. One request is in flight, and the newest one waits. */
export class Player {
  constructor(durationS, onFrame, onError) {
    Object.assign(this, { durationS, onFrame, onError, timeS: 0, pending: null, isLoading: false });
    // While playing, the video's time minus the page's.
    this.clockOffsetS = null;
  }

  get isPlaying() {
    return this.clockOffsetS !== null;
  }

  seek(timeS) {
    this.clockOffsetS = null;
    this.requestFrame({ time_s: timeS, step: 0, preview: "" });
  }

  stepFrames(count) {
    this.clockOffsetS = null;
    this.requestFrame({ step: count + (this.pending?.step ?? 0) });
  }

  /** Stays on the displayed frame. */
  pause() {
    if (this.isPlaying) this.seek(this.timeS);
  }

  play() {
    this.clockOffsetS = (this.timeS < this.durationS ? this.timeS : 0) - performance.now() / 1000;
    this.requestNextFrame();
  }

  requestNextFrame() {
    if (!this.isPlaying) return;
    const timeS = this.clockOffsetS + performance.now() / 1000;
    if (timeS >= this.durationS) this.seek(this.durationS);
    else this.requestFrame({ time_s: timeS, step: 0, preview: "" });
  }

  async requestFrame(query) {
    clearTimeout(this.timer);
    this.pending = query;
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      while (this.pending) {
        [query, this.pending] = [this.pending, null];
        const response = await sendRequest("GET", "frame", { time_s: this.timeS, ...query });
        const frame = { ...JSON.parse(response.headers.get("X-Frame")), image: await createImageBitmap(await response.blob()) };
        this.timeS = frame.stamp_s;
        this.onFrame(frame);
      }
      if (this.isPlaying) this.timer = setTimeout(() => this.requestNextFrame(), 15);
      else if ("preview" in query) this.timer = setTimeout(() => this.requestFrame({ step: 0 }), SHARPEN_DELAY_MS);
    } catch (error) {
      this.clockOffsetS = null;
      this.onError(error);
    }
    this.isLoading = false;
  }
}
