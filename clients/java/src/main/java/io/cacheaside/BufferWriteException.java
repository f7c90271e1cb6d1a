package io.cacheaside;

import io.cacheaside.internal.runtime.Logging;

/** A buffer did not confirm a write. It has not been sent again, nor saved in any other way. */
public class BufferWriteException extends CacheasideException {
  private static final long serialVersionUID = 1;

  private final boolean maybeTaken;

  /** The cause is required. */
  public BufferWriteException(String buffer, boolean maybeTaken, Throwable cause) {
    super(
        "The write to the buffer "
            + Logging.quote(buffer)
            + (maybeTaken ? " may or may not have been taken: " : " was not taken: ")
            + cause.getMessage(),
        cause);
    this.maybeTaken = maybeTaken;
  }

  /** If so, sending an add again may count it twice. */
  public boolean maybeTaken() {
    return maybeTaken;
  }
}
