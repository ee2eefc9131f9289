// The text that is being edited, and the file that it was made from. It lasts as long as the browser's tab.

/** A browser stores about five million for all drafts together. */
const MAX_KEPT_LETTERS = 1_000_000;
const BYTE_ORDER_MARK = "\ufeff";

/**
 * The editor knows only plain line ends.
 * @param {string} text
 */
export const plain = (text) => text.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");

export class Draft {
  /** @param {any} file as the server has it */
  constructor(file) {
    this.file = file;
    this.key = `millrace-draft ${file.path}`;
    const kept = JSON.parse(sessionStorage.getItem(this.key) ?? "null");
    /** @type {string} */
    this.text = kept?.text ?? plain(file.text);
    /** @type {string} The version of the file that the edits began with. */
    this.version = kept?.version ?? file.version;
  }

  get isEdited() {
    return this.text !== plain(this.file.text);
  }

  /** Whether someone else has changed the file since. */
  get isOvertaken() {
    return this.version !== this.file.version;
  }

  /** The text with the file's own line ends, so that a file from Windows changes only where it was edited. */
  get forFile() {
    const mark = this.file.text.startsWith(BYTE_ORDER_MARK) ? BYTE_ORDER_MARK : "";
    return mark + (this.file.text.includes("\r\n") ? this.text.replaceAll("\n", "\r\n") : this.text);
  }

  /** @param {string} text */
  edit(text) {
    this.text = text;
    if (!this.isEdited) this.version = this.file.version;
    sessionStorage.removeItem(this.key);
    if (this.isEdited && text.length <= MAX_KEPT_LETTERS)
      sessionStorage.setItem(this.key, JSON.stringify({ text, version: this.version }));
  }

  /**
   * Takes the file as it is now. A draft without edits follows it.
   * @param {any} file
   */
  follow(file) {
    const text = this.isEdited ? this.text : plain(file.text);
    this.file = file;
    this.edit(text);
  }

  /** Accepts that applying the draft overwrites the other change. */
  overrule() {
    this.version = this.file.version;
    this.edit(this.text);
  }
}
