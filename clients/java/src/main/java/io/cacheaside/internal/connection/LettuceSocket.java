package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import io.lettuce.core.protocol.RedisCommand;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A Lettuce connection, which replies on the driver's event loop. */
final class LettuceSocket implements Socket {
  private static final ByteArrayCodec CODEC = ByteArrayCodec.INSTANCE;

  private final StatefulRedisConnection<byte[], byte[]> connection;
  private final LettuceDriver driver;
  private final CompletableFuture<Throwable> lost = new CompletableFuture<>();

  LettuceSocket(StatefulRedisConnection<byte[], byte[]> connection, LettuceDriver driver) {
    this.connection = connection;
    this.driver = driver;
    connection.addListener(
        new RedisConnectionStateListener() {
          @Override
          public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
            lost.complete(new ClosedChannelException());
          }
        });
  }

  @Override
  public void write(Pipeline pipeline, boolean mayBlock) {
    List<RedisCommand<byte[], byte[], ?>> commands = new ArrayList<>(pipeline.requests.size());
    for (WireCommand request : pipeline.requests) {
      CommandArgs<byte[], byte[]> args = new CommandArgs<>(CODEC);
      for (byte[] arg : request.args()) {
        args.add(arg);
      }
      var command =
          new AsyncCommand<>(
              new io.lettuce.core.protocol.Command<>(
                  new Keyword(request.name()), new FlatOutput(request.isWatchers()), args));
      int index = commands.size();
      command.whenComplete(
          (fields, error) ->
              pipeline.answer(
                  index, error == null ? Reply.of(fields) : Reply.failed(driver.translate(error))));
      commands.add(command);
    }
    if (commands.size() == 1) {
      connection.dispatch(commands.get(0));
    } else {
      connection.dispatch(commands);
    }
  }

  @Override
  public CompletableFuture<Throwable> lost() {
    return lost;
  }

  @Override
  public void close() {
    driver.closing(connection.closeAsync());
  }

  private record Keyword(byte[] name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name;
    }

    @Override
    public String toString() {
      return new String(name, UTF_8);
    }
  }

  private static final class FlatOutput extends CommandOutput<byte[], byte[], List<Object>> {
    private final boolean withLengths;
    private boolean inArray;

    FlatOutput(boolean withLengths) {
      super(CODEC, new ArrayList<>(Answer.FIELDS));
      this.withLengths = withLengths;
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
      if (withLengths) {
        output.add(count);
      }
    }

    @Override
    public void setError(ByteBuffer error) {
      if (inArray) {
        output.add(Outage.ofReply(UTF_8.decode(error).toString(), null));
      } else {
        super.setError(error);
      }
    }
  }
}
