package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** One shared connection for prompt commands, and a small pool for blocked reads. */
final class LettuceDriver implements Driver {
  private static final ByteArrayCodec CODEC = ByteArrayCodec.INSTANCE;
  private static final Duration SOCKET_CHECK = Duration.ofMillis(100);

  private final LettuceConnectionFactory factory;
  private final Duration timeout;
  private final Connector<StatefulConnection<byte[], byte[]>> shared;
  private final Queue<StatefulConnection<byte[], byte[]>> idle = new ConcurrentLinkedQueue<>();

  LettuceDriver(LettuceConnectionFactory factory, Duration timeout, Executor threads) {
    this.factory = factory;
    this.timeout = timeout;
    // A lost connection is replaced, because Lettuce would queue commands and retry ever more
    // slowly.
    shared =
        new Connector<>(
            () -> connect(timeout),
            StatefulConnection::isOpen,
            StatefulConnection::closeAsync,
            threads);
  }

  private StatefulConnection<byte[], byte[]> connect(Duration limit) {
    AbstractRedisClient client = factory.getRequiredNativeClient();
    StatefulConnection<byte[], byte[]> connection =
        client instanceof RedisClusterClient cluster
            ? cluster.connect(CODEC)
            : ((RedisClient) client).connect(CODEC);
    connection.setTimeout(limit);
    return connection;
  }

  @Override
  public boolean isCluster() {
    return factory.isClusterAware();
  }

  @Override
  public void warmUp(Deadline deadline) {
    shared.get(deadline);
  }

  @Override
  public List<Reply> send(List<Command> commands) {
    List<SentCommand> pending = new ArrayList<>(commands.size());
    Deadline deadline = Deadline.in(timeout);
    StatefulConnection<byte[], byte[]> connection;
    try {
      connection = shared.get(deadline);
      for (Command command : commands) {
        pending.add(dispatch(connection, command));
      }
    } catch (RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(e));
    }
    List<Reply> replies = new ArrayList<>(pending.size());
    for (int i = 0; i < pending.size(); i++) {
      Reply reply = await(pending.get(i), deadline);
      replies.add(reply);
      if (reply.isSilence()) {
        List<byte[]> keys = commands.get(i).leasedKeys();
        pending.get(i).arrived.thenAccept(late -> release(connection, keys, late));
      }
      // A long pipeline is not an outage while replies keep coming.
      deadline = reply.isSilence() ? deadline : Deadline.in(timeout);
    }
    return replies;
  }

  /** Ends leases that came too late for their caller. BOUND will not: this socket stays open. */
  private static void release(
      StatefulConnection<byte[], byte[]> connection, List<byte[]> keys, List<Object> fields) {
    for (int key = 0, at = 0; key < keys.size() && at < fields.size(); key++) {
      if (fields.get(at) instanceof CacheasideException) {
        at++;
        continue;
      }
      byte[] token = Answer.parse(fields, at).token();
      if (token != null) {
        dispatch(connection, Command.of(Command.Verb.RELEASE, keys.get(key), token));
      }
      at += Answer.FIELDS;
    }
  }

  @Override
  public Reply block(Command command) {
    StatefulConnection<byte[], byte[]> connection = idle.poll();
    while (connection != null && !connection.isOpen()) {
      connection.closeAsync();
      connection = idle.poll();
    }
    boolean reusable = false;
    try {
      connection = connection != null ? connection : connect(BLOCK_TIMEOUT);
      StatefulConnection<byte[], byte[]> socket = connection;
      if (connection instanceof StatefulRedisClusterConnection<byte[], byte[]> cluster) {
        // A node's connection has the application's command time-out, which would cut BLOCK short.
        RedisURI node =
            cluster
                .getPartitions()
                .getPartitionBySlot(SlotHash.getSlot(command.args()[0]))
                .getUri();
        socket = cluster.getConnection(node.getHost(), node.getPort());
        socket.setTimeout(BLOCK_TIMEOUT);
      }
      Reply reply = awaitWhileOpen(dispatch(connection, command), socket);
      reusable = !reply.isSilence();
      return reply;
    } catch (RuntimeException e) {
      return failed(e);
    } finally {
      if (reusable) {
        idle.add(connection);
      } else if (connection != null) {
        connection.closeAsync();
      }
    }
  }

  private static SentCommand dispatch(
      StatefulConnection<byte[], byte[]> connection, Command command) {
    CommandArgs<byte[], byte[]> args = new CommandArgs<>(CODEC);
    for (int i = 0; i < command.args().length; i++) {
      if (i == command.routingIndex()) {
        args.addKey(command.args()[i]);
      } else {
        args.add(command.args()[i]);
      }
    }
    SentCommand sent = new SentCommand(command.verb(), args);
    connection.dispatch(sent);
    return sent;
  }

  private static Reply await(Future<List<Object>> sent, Deadline deadline) {
    try {
      return Reply.of(deadline.await(sent));
    } catch (TimeoutException | RuntimeException e) {
      sent.cancel(false);
      return failed(e);
    }
  }

  /** Lettuce keeps a command whose socket has closed, to send it again once it has reconnected. */
  private static Reply awaitWhileOpen(Future<List<Object>> sent, StatefulConnection<?, ?> socket) {
    Deadline end = Deadline.in(BLOCK_TIMEOUT);
    while (true) {
      try {
        return Reply.of(Deadline.in(SOCKET_CHECK).await(sent));
      } catch (TimeoutException e) {
        if (end.passed() || !socket.isOpen()) {
          return failed(e);
        }
      }
    }
  }

  private static Reply failed(Exception e) {
    return Reply.failed(
        e instanceof RedisCommandExecutionException ? Outage.ofReply(e) : Outage.silence(e));
  }

  @Override
  public void disconnect() {
    shared.disconnect();
    for (var connection = idle.poll(); connection != null; connection = idle.poll()) {
      connection.closeAsync();
    }
  }

  private static final class SentCommand extends AsyncCommand<byte[], byte[], List<Object>> {
    /** Gets the reply even after a time-out or a cancellation. */
    final CompletableFuture<List<Object>> arrived = new CompletableFuture<>();

    SentCommand(Command.Verb verb, CommandArgs<byte[], byte[]> args) {
      super(new io.lettuce.core.protocol.Command<>(new Keyword(verb), new FlatOutput(), args));
    }

    @Override
    public void complete() {
      super.complete();
      arrived.complete(getOutput().get());
    }
  }

  private record Keyword(Command.Verb verb) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return verb.bytes;
    }

    @Override
    public String toString() {
      return verb.text;
    }
  }

  private static final class FlatOutput extends CommandOutput<byte[], byte[], List<Object>> {
    private boolean inArray;

    FlatOutput() {
      super(CODEC, new ArrayList<>(Answer.FIELDS));
    }

    @Override
    public void set(ByteBuffer bytes) {
      output.add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long integer) {
      output.add(integer);
    }

    @Override
    public void multi(int count) {
      inArray = true;
    }

    @Override
    public void setError(ByteBuffer error) {
      if (inArray) {
        output.add(
            Outage.ofReply(new RedisCommandExecutionException(UTF_8.decode(error).toString())));
      } else {
        super.setError(error);
      }
    }
  }
}
