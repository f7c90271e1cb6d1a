package example;

import io.cacheaside.BufferWriteException;
import io.cacheaside.InvalidationException;
import io.cacheaside.UnavailableException;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.TransientDataAccessException;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.http.ProblemDetail;
import org.springframework.http.ResponseEntity;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.RestControllerAdvice;

/** Says what went wrong, where a lesser application would show zeros or old figures. */
@RestControllerAdvice
class Problems {
  private static final Log LOG = LogFactory.getLog(Problems.class);

  @ExceptionHandler({
    UnavailableException.class,
    TransientDataAccessException.class,
    DataAccessResourceFailureException.class,
    CannotCreateTransactionException.class
  })
  ResponseEntity<ProblemDetail> overloaded(Exception error) {
    LOG.warn("Answering 503: " + error.getMessage());
    return ResponseEntity.of(
            ProblemDetail.forStatusAndDetail(
                HttpStatus.SERVICE_UNAVAILABLE,
                "The database is overloaded. Try again in a moment."))
        .header(HttpHeaders.RETRY_AFTER, "1")
        .build();
  }

  @ExceptionHandler(BufferWriteException.class)
  ProblemDetail notCounted(BufferWriteException error) {
    return error.maybeTaken()
        ? ProblemDetail.forStatusAndDetail(
            HttpStatus.ACCEPTED, "This view may not have been counted.")
        : ProblemDetail.forStatusAndDetail(
            HttpStatus.SERVICE_UNAVAILABLE, "This view was not counted.");
  }

  /** The write is committed, so it must not look like a failure that calls for doing it again. */
  @ExceptionHandler(InvalidationException.class)
  ProblemDetail savedButNotAnnounced() {
    return ProblemDetail.forStatusAndDetail(
        HttpStatus.ACCEPTED,
        "Saved, but the cache is down. Other servers may show old data until it is back.");
  }
}
