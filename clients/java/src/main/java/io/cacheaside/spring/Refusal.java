package io.cacheaside.spring;

import io.cacheaside.UnavailableException;

/**
 * Carries an UnavailableException past the CacheErrorHandler, which is given only unchecked
 * exceptions. If it swallowed one, Spring would query the database.
 */
final class Refusal extends Exception {
  private static final long serialVersionUID = 1;

  Refusal(UnavailableException error) {
    super(error.getMessage(), error, false, false);
  }

  static Throwable unwrap(Throwable error) {
    return error instanceof Refusal ? error.getCause() : error;
  }
}
