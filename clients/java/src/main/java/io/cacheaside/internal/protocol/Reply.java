package io.cacheaside.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import java.util.List;

/**
 * How one command ended: with the fields of its reply, nested arrays flattened, or with an error.
 * An error inside the reply, for one key of an MGET, is a field.
 */
public record Reply(List<Object> fields, CacheasideException error) {
  public static Reply of(List<Object> fields) {
    return new Reply(fields, null);
  }

  public static Reply failed(CacheasideException error) {
    return new Reply(null, error);
  }

  public List<Object> orThrow() {
    if (error != null) {
      throw error;
    }
    return fields;
  }

  public boolean isOk() {
    return error == null
        && fields.get(0) instanceof byte[] word
        && "OK".equals(new String(word, UTF_8));
  }

  public boolean isSilence() {
    return error instanceof Outage outage && outage.silent;
  }
}
