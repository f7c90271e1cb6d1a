package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.internal.protocol.Reply;
import io.netty.handler.flush.FlushConsolidationHandler;
import java.nio.channels.ClosedChannelException;
import java.util.concurrent.CompletableFuture;
import org.redisson.client.RedisConnection;
import org.redisson.client.codec.ByteArrayCodec;
import org.redisson.client.protocol.CommandData;
import org.redisson.client.protocol.RedisCommand;
import org.redisson.client.protocol.decoder.ObjectListReplayDecoder;

/** A Redisson connection. Its decoder fails a whole MGET for an error of one key. */
final class RedissonSocket implements Socket {
  private final RedisConnection connection;
  private final Driver driver;
  private final CompletableFuture<Throwable> lost = new CompletableFuture<>();

  RedissonSocket(RedisConnection connection, Driver driver) {
    this.connection = connection;
    this.driver = driver;
    // Redisson flushes each command, which would make a write and its SYNC two packets.
    connection
        .getChannel()
        .pipeline()
        .addFirst(
            new FlushConsolidationHandler(
                FlushConsolidationHandler.DEFAULT_EXPLICIT_FLUSH_AFTER_FLUSHES, true));
    connection
        .getChannel()
        .closeFuture()
        .addListener(done -> lost.complete(new ClosedChannelException()));
  }

  @Override
  public void write(Pipeline pipeline, boolean mayBlock) {
    // Redisson matches replies by the order of its queue, which only the event loop keeps exactly.
    connection.getChannel().eventLoop().execute(() -> send(pipeline));
  }

  private void send(Pipeline pipeline) {
    for (int i = 0; i < pipeline.requests.size(); i++) {
      int index = i;
      WireCommand request = pipeline.requests.get(i);
      CompletableFuture<Object> decoded = new CompletableFuture<>();
      decoded.whenComplete(
          (value, error) ->
              pipeline.answer(
                  index,
                  error == null
                      ? driver.flatten(request, value)
                      : Reply.failed(driver.translate(error))));
      var command =
          new RedisCommand<>(new String(request.name(), UTF_8), new ObjectListReplayDecoder<>());
      connection.send(new CommandData<>(decoded, ByteArrayCodec.INSTANCE, command, request.args()));
    }
  }

  @Override
  public CompletableFuture<Throwable> lost() {
    return lost;
  }

  /** This also stops Redisson from reconnecting. */
  @Override
  public void close() {
    connection.closeAsync();
  }
}
