package io.cacheaside;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/**
 * How one command ended: with the leaves of its reply, in order, or with an error. An error inside
 * the reply, for one key of an MGET, is a leaf.
 */
record Outcome(List<Object> fields, CacheasideException error) {
  static Outcome of(List<Object> fields) {
    return new Outcome(fields, null);
  }

  static Outcome failed(CacheasideException error) {
    return new Outcome(null, error);
  }

  List<Object> orThrow() {
    if (error != null) {
      throw error;
    }
    return fields;
  }

  boolean isOk() {
    return error == null
        && fields.get(0) instanceof byte[] word
        && "OK".equals(new String(word, UTF_8));
  }

  boolean isSilence() {
    return error instanceof Outage outage && outage.silent;
  }
}
