package io.cacheaside.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import java.util.List;

/**
 * How one command ended: with the fields of its reply, nested arrays flattened, or with an error.
 * An error inside the reply, for one key of an MGET, is a field.
 *
 * @param isInDoubt it failed after it was sent, with no word from the server that it did not run
 * @param server the primary that answered a SYNC; null for other commands
 */
public record Reply(
    List<Object> fields, CacheasideException error, boolean isInDoubt, Object server) {
  /** For a SYNC that may have run before its write, and so has to be sent again. */
  public static final Reply OUT_OF_ORDER = of(List.of());

  public static Reply of(List<Object> fields) {
    return new Reply(fields, null, false, null);
  }

  public static Reply failed(CacheasideException error) {
    return new Reply(null, error, false, null);
  }

  public static Reply inDoubt(CacheasideException error) {
    return new Reply(null, error, true, null);
  }

  public Reply from(Object primary) {
    return new Reply(fields, error, isInDoubt, primary);
  }

  public List<Object> orThrow() {
    if (error != null) {
      throw error;
    }
    return fields;
  }

  /** A field as text, which is empty unless the field is a string. */
  public String text(int index) {
    return orThrow().get(index) instanceof byte[] bytes ? new String(bytes, UTF_8) : "";
  }

  /** The first word of the error, such as MAXHOLDS, or nothing if there is no error. */
  public String errorCode() {
    return error == null ? "" : Outage.firstWord(error.getMessage());
  }

  /** A null array has no fields in some drivers. */
  public boolean isNil() {
    return orThrow().isEmpty() || fields.get(0) == null;
  }

  public boolean isOk() {
    return error == null && "OK".equals(text(0));
  }

  /** Whether the server does not know the command, or does not let this user send it. */
  public boolean isForbidden() {
    return error != null
        && ("NOPERM".equals(errorCode())
            || List.of(Outage.NO_MODULE, Outage.OLD_MODULE).contains(error.getMessage()));
  }

  public boolean isSilence() {
    return error instanceof Outage outage && outage.silent;
  }
}
