package io.cacheaside;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/**
 * How one command ended: with the fields of its reply, nested arrays flattened, or with an error.
 * An error inside the reply, for one key of an MGET, is a field.
 */
record Reply(List<Object> fields, CacheasideException error) {
  static Reply of(List<Object> fields) {
    return new Reply(fields, null);
  }

  static Reply failed(CacheasideException error) {
    return new Reply(null, error);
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
