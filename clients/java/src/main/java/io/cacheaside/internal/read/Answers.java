package io.cacheaside.internal.read;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheaside.CacheasideException;
import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.near.Ticket;
import io.cacheaside.internal.near.Watchers;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.Backlog;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** Asks Redis about keys, and decodes what it has. */
public final class Answers {
  private static final int MGET_KEYS = 1000;

  private final Link link;
  private final Watchers watchers;
  private final Backlog backlog;
  private final Counters counters;

  public Answers(Link link, Watchers watchers, Backlog backlog, Counters counters) {
    this.link = link;
    this.watchers = watchers;
    this.backlog = backlog;
    this.counters = counters;
  }

  /** False if this process knows of a change that Redis has yet to hear of. */
  boolean mayRead(String key) {
    return !backlog.covers(key);
  }

  /** Keys that an outage hides are left out. A near read keeps copies of what it finds. */
  CompletableFuture<Map<String, Answer>> ask(
      Request<?> request, List<String> keys, byte[][] options) {
    Caller caller = request.caller();
    if (keys.size() == 1) {
      String key = keys.get(0);
      if (!mayRead(key)) {
        return completedFuture(Map.of());
      }
      Ticket ticket = ticket(request, key);
      return caller
          .send(
              List.of(Command.of(Verb.GET, key, ticket == null ? options : ticket.addTo(options))))
          .thenApply(replies -> keep(ticket, keys, of(key, replies.get(0))));
    }
    List<List<String>> groups = group(keys);
    List<Ticket> tickets = new ArrayList<>();
    List<Command> commands = new ArrayList<>();
    for (List<String> all : groups) {
      Ticket ticket = ticket(request, all.get(0));
      tickets.add(ticket);
      commands.add(
          Command.of(Verb.MGET, all.size(), all, ticket == null ? options : ticket.addTo(options)));
    }
    return caller
        .send(commands)
        .thenCompose(replies -> of(caller, groups, replies))
        .thenApply(
            found -> {
              for (int g = 0; g < groups.size(); g++) {
                keep(tickets.get(g), groups.get(g), found);
              }
              return found;
            });
  }

  private Ticket ticket(Request<?> request, String key) {
    return request.options().near ? watchers.ticket(key) : null;
  }

  private static Map<String, Answer> keep(
      Ticket ticket, List<String> keys, Map<String, Answer> found) {
    if (ticket != null) {
      keys.stream().filter(found::containsKey).forEach(key -> ticket.keep(key, found.get(key)));
    }
    return found;
  }

  /** A GET's answer, or none in an outage. */
  static Map<String, Answer> of(String key, Reply reply) {
    return reply.error() instanceof Outage
        ? Map.of()
        : Map.of(key, Answer.parse(reply.orThrow(), 0));
  }

  private CompletableFuture<Map<String, Answer>> of(
      Caller caller, List<List<String>> groups, List<Reply> replies) {
    Map<String, Answer> answers = new LinkedHashMap<>();
    List<Reply> errors = new ArrayList<>(replies);
    for (int g = 0; g < groups.size(); g++) {
      List<Object> fields = replies.get(g).fields();
      int at = 0;
      for (String key : fields == null ? List.<String>of() : groups.get(g)) {
        if (fields.get(at) instanceof CacheasideException error) {
          errors.add(Reply.failed(error));
          if (error instanceof Outage) {
            counters.warn(Counter.REDIS_ERRORS, error.getMessage(), null);
          }
          at++;
        } else {
          Answer answer = Answer.parse(fields, at);
          answers.put(key, answer);
          at += answer.length();
        }
      }
    }
    try {
      Link.throwMistake(errors);
      return completedFuture(answers);
    } catch (CacheasideException e) {
      return caller.send(forTokens(Verb.RELEASE, answers)).thenCompose(sent -> failedFuture(e));
    }
  }

  /** An MGET's keys must share a slot. */
  private List<List<String>> group(List<String> keys) {
    Map<Integer, List<String>> open = new HashMap<>();
    List<List<String>> groups = new ArrayList<>();
    for (String key : keys) {
      if (mayRead(key)) {
        int slot = link.slotOf(key.getBytes(UTF_8));
        List<String> group = open.get(slot);
        if (group == null || group.size() == MGET_KEYS) {
          group = new ArrayList<>();
          open.put(slot, group);
          groups.add(group);
        }
        group.add(key);
      }
    }
    return groups;
  }

  /** EXTEND, RELEASE or FAIL for each answer that has a token. */
  static List<Command> forTokens(Verb verb, Map<String, Answer> answers, Object... options) {
    return answers.entrySet().stream()
        .filter(one -> one.getValue().token() != null)
        .map(one -> Command.of(verb, one.getKey(), one.getValue().token(), List.of(options)))
        .toList();
  }

  /** The answer's value, or null if that does not decode. */
  <V> EncodedEntry<V> decode(Options<V> options, String key, Answer answer) {
    Entry.Status status =
        answer.status() == Answer.Status.HIT ? Entry.Status.HIT : Entry.Status.STALE;
    Duration age = Duration.ofMillis(answer.ageMillis());
    return decode(options, key, answer.value(), new Entry<>(null, status, answer.version(), age));
  }

  /** A copy of the caller's own, with the rest from that entry. Null if it does not decode. */
  <V> EncodedEntry<V> decode(Options<V> options, String key, byte[] data, Entry<?> like) {
    try {
      V value = options.decode(data);
      return new EncodedEntry<>(
          new Entry<>(value, like.status(), like.version(), like.age()), data, true);
    } catch (RuntimeException | LinkageError e) {
      counters.warn(
          Counter.DECODE_ERRORS, Logging.quote(key) + " does not decode, and counts as a miss", e);
      return null;
    }
  }

  /**
   * The request, refusing those values. Unlike an invalidation, that fences no load, so one caller
   * replaces each while the others wait.
   */
  static <V> CompletableFuture<Request<V>> passingOver(
      Request<V> request, Collection<Answer> values) {
    long youngest = values.stream().mapToLong(Answer::ageMillis).min().orElseThrow();
    Request<V> refusing =
        request.with(options -> options.maxAge = Duration.ofMillis(Math.max(0, youngest - 1)));
    // MAXAGE cannot refuse a value in the millisecond of its write.
    return youngest > 0
        ? completedFuture(refusing)
        : request.caller().pause(2, Deadline.in(Duration.ofMillis(2))).thenApply(ended -> refusing);
  }
}
