package service;

import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;

/** A shop's service, written for Spring's cache annotations alone. */
// Boot makes no DataSource once it has made an R2DBC connection factory.
@SpringBootApplication(
    excludeName = {
      "org.springframework.boot.autoconfigure.r2dbc.R2dbcAutoConfiguration",
      "org.springframework.boot.r2dbc.autoconfigure.R2dbcAutoConfiguration"
    })
@EnableCaching
public class Application {}
