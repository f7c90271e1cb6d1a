package io.cacheaside;

import io.cacheaside.internal.runtime.Logging;

/** There is no value to give, and the source must not be asked for one: answer 503. */
public class UnavailableException extends CacheasideException {
  private static final long serialVersionUID = 1;

  /** Why there is no value. */
  public enum Reason {
    /** The source is backing off after a failure, or is at the server's load limit. */
    REFUSED("the source is backing off or at its load limit"),
    /** Another caller's load, or a free load slot, took longer than {@code maxWait}. */
    WAIT_TIMEOUT("timed out waiting for a load"),
    /** The loader kept returning a version below the one that the source is known to be at. */
    OUTDATED("the loader keeps returning an outdated version"),
    /** The source failed the load that this caller shared with another. The cause is its error. */
    LOAD_FAILED("a shared load failed");

    private final String text;

    Reason(String text) {
      this.text = text;
    }
  }

  private final Reason reason;

  /** The cause may be null. */
  public UnavailableException(Reason reason, String key, Throwable cause) {
    super(Logging.quote(key) + " is unavailable: " + reason.text, cause);
    this.reason = reason;
  }

  public Reason reason() {
    return reason;
  }
}
