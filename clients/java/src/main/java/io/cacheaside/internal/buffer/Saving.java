package io.cacheaside.internal.buffer;

import io.cacheaside.Row;
import io.cacheaside.internal.buffer.Store.Outcome;
import io.cacheaside.internal.runtime.Futures;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.springframework.transaction.TransactionException;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.Assert;

/** Saves one batch and its name in one transaction: steps 2 to 5 in docs/write-behind.md. */
final class Saving {
  private static final String TOO_OLD =
      "the batch is older than the record of saved batches, so it may have been saved";
  private static final String CUT_SHORT =
      "the function committed the worker's transaction, so this row may have been saved";
  private static final String NOT_UNDONE =
      "the function failed after writing to a table without transactions,"
          + " so this row may have been saved";
  private static final String HIDDEN_ERROR =
      "A buffer's function cannot catch the error of a transaction that joins the worker's";
  private static final String ENDED =
      "The worker's transaction ended inside its function, which must not commit (as DDL, TRUNCATE"
          + " and LOCK TABLES do on MySQL), roll back, or catch the database's errors";

  private final Tables tables;
  private final TransactionTemplate transaction;
  private final JdbcStore.Saver saver;
  private final Batch batch;

  /** Why each dead row died, by its place. */
  private final Map<Integer, String> dead;

  /** The places of the rows to save, a list for each call of the function. */
  private List<List<Integer>> parts;

  private TransactionStatus status;
  private Participants participants;
  private boolean hasUndone;
  private boolean isRepeat;

  /** A rollback has left some of the function's writes, so it must not see those rows again. */
  private static final class NotUndone extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  Saving(
      Tables tables,
      TransactionTemplate transaction,
      JdbcStore.Saver saver,
      Batch batch,
      Map<Integer, String> unusable) {
    this.tables = tables;
    this.transaction = transaction;
    this.saver = saver;
    this.batch = batch;
    dead = new TreeMap<>(unusable);
    List<Integer> usable = places().filter(place -> !dead.containsKey(place)).boxed().toList();
    parts = usable.isEmpty() ? List.of() : List.of(usable);
  }

  private IntStream places() {
    return IntStream.range(0, batch.rows().size());
  }

  Outcome run() {
    Outcome outcome = null;
    while (outcome == null) {
      outcome =
          transaction.execute(
              begun -> {
                status = begun;
                return isRepeat ? repeated() : attempt();
              });
    }
    return outcome;
  }

  private Outcome attempt() {
    OptionalLong prunedThrough = tables.enter(batch);
    if (prunedThrough.isEmpty()) {
      isRepeat = true;
      return startAgain();
    }
    if (batch.born() <= prunedThrough.getAsLong()) {
      killAll(TOO_OLD);
      return finish();
    }
    participants = new Participants();
    hasUndone = false;
    List<List<Integer>> toSave = parts;
    parts = new ArrayList<>();
    Object start = status.createSavepoint();
    try {
      toSave.forEach(this::save);
      // No savepoint takes back what a failed call has left to be done at the commit.
      if (hasUndone && participants.haveWorkAtCommit()) {
        undo(start);
        return startAgain();
      }
    } catch (NotUndone e) {
      status.rollbackToSavepoint(start);
      killAll(NOT_UNDONE);
    }
    return finish();
  }

  /** Has this transaction rolled back, and another begun. */
  private Outcome startAgain() {
    status.setRollbackOnly();
    return null;
  }

  /** A COMMIT in the function, or DDL on MySQL, commits the name with only some of the rows. */
  private Outcome repeated() {
    if (tables.markFinished(batch)) {
      killAll(CUT_SHORT);
      return bury();
    }
    return new Outcome(true, 0, List.of(), Set.copyOf(tables.deadPlaces(batch)));
  }

  private void killAll(String reason) {
    places().forEach(place -> dead.put(place, reason));
  }

  private Outcome finish() {
    Assert.state(tables.markFinished(batch), ENDED);
    return bury();
  }

  private Outcome bury() {
    Map<Integer, String> died = new TreeMap<>(dead);
    if (!died.isEmpty()) {
      // Some may have died when the batch came before.
      tables.deadPlaces(batch).forEach(died::remove);
      tables.bury(batch, died);
    }
    return new Outcome(false, batch.rows().size() - dead.size(), died.values(), dead.keySet());
  }

  private void save(List<Integer> places) {
    Throwable fault = tryToSave(places.stream().map(batch.rows()::get).toList());
    if (fault == null) {
      parts.add(places);
    } else if (places.size() == 1) {
      dead.put(places.get(0), RowErrors.reason(fault));
    } else {
      save(places.subList(0, places.size() / 2));
      save(places.subList(places.size() / 2, places.size()));
    }
  }

  /** Returns the error if it is the rows' own fault, having undone what they did. */
  private Throwable tryToSave(List<Row> rows) {
    Object savepoint = status.createSavepoint();
    Throwable fault = null;
    try {
      saver.save(rows);
      participants.flush();
      Assert.state(!status.isRollbackOnly(), HIDDEN_ERROR);
      tables.checkDeferred();
    } catch (Throwable e) {
      fault = e;
      Throwable fatal = participants.refusal();
      if (fatal != null || !RowErrors.isRowsFault(e)) {
        fatal = fatal != null ? fatal : e;
        undoIfPossible(savepoint, fatal);
        throw Futures.rethrow(fatal);
      }
      undo(savepoint);
    }
    try {
      status.releaseSavepoint(savepoint);
    } catch (TransactionException e) {
      throw new IllegalStateException(ENDED, e);
    }
    return fault;
  }

  private void undo(Object savepoint) {
    hasUndone = true;
    participants.discard();
    status.rollbackToSavepoint(savepoint);
    if (tables.wasRollbackPartial()) {
      throw new NotUndone();
    }
  }

  /** The error may have ended the transaction, or the connection. */
  private void undoIfPossible(Object savepoint, Throwable error) {
    try {
      undo(savepoint);
    } catch (NotUndone e) {
      throw e;
    } catch (RuntimeException e) {
      error.addSuppressed(e);
    }
  }
}
