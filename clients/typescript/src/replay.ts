import type { Attachment } from "./attachment.js";
import type { Playhead } from "./client.js";
import { Session } from "./session.js";
import type { ReplayMade } from "./types.js";

export class Replay extends Session {
  readonly run: string;
  /** The server's reply to creating it. */
  readonly info: ReplayMade;

  constructor(client: Playhead, key: string, made: ReplayMade, attachment: Attachment) {
    super(client, key, made, attachment);
    this.run = made.run;
    this.info = made;
  }
}
