package io.cacheaside;

/** The base of this library's errors. A loader's own exception passes through unchanged. */
public class CacheasideException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The cause may be null. */
  public CacheasideException(String message, Throwable cause) {
    super(message, cause);
  }
}
