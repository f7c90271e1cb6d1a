package io.cacheaside.internal.read;

import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.write.TransactionState;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * Tokens that transactions leave to later ones.
 *
 * <p>A transaction's snapshot, or its ORM's session, can be older than a token that it takes, so it
 * must not fill with that token. One granted before the transaction began is older than all that
 * the transaction can read. So the first miss leaves its token here, and the next one fills.
 */
final class EarlierTokens {
  private static final int LIMIT = 10_000;

  private record Left(Answer grant, long atNanos) {}

  private final Map<String, Left> tokens = new LinkedHashMap<>();

  /** Returns a token that this transaction may fill with, or null. */
  synchronized Answer exchange(String key, Answer grant, TransactionState transaction) {
    Left earlier = tokens.get(key);
    if (!transaction.mayFill() || earlier != null && !transaction.beganAfter(earlier.atNanos())) {
      return null;
    }
    tokens.remove(key);
    tokens.put(
        key,
        new Left(
            new Answer(grant.status(), null, grant.token(), grant.version(), -1),
            System.nanoTime()));
    if (tokens.size() > LIMIT) {
      tokens.remove(tokens.keySet().iterator().next());
    }
    return earlier == null ? null : earlier.grant();
  }
}
