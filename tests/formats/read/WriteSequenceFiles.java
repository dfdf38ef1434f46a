import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.SequenceFile.Writer;
import org.apache.hadoop.io.compress.*;

/** Has the real Hadoop write the files that test_sequencefile.py reads. */
public class WriteSequenceFiles {
    static final Configuration CONF = new Configuration();

    static Writer open(String name, Writable key, Writable value, CompressionType type, CompressionCodec codec)
            throws Exception {
        return SequenceFile.createWriter(CONF, Writer.file(new Path(name)), Writer.keyClass(key.getClass()),
                Writer.valueClass(value.getClass()), Writer.compression(type, codec));
    }

    static void one(String name, Writable key, Writable value) throws Exception {
        try (Writer writer = open(name, key, value, CompressionType.NONE, null)) {
            writer.append(key, value);
        }
    }

    public static void main(String[] arguments) throws Exception {
        CONF.setInt("io.seqfile.compress.blocksize", 2000);
        CompressionCodecFactory codecs = new CompressionCodecFactory(CONF);
        for (CompressionType type : CompressionType.values()) {
            for (String codec : new String[] {"default", "snappy", "lz4"}) {
                String name = "many-" + type + "-" + codec;
                try (Writer writer = open(name, new VLongWritable(), new Text(), type, codecs.getCodecByName(codec))) {
                    for (long n = -300; n < 300; n++) {
                        writer.append(new VLongWritable(n * n * n), new Text("\u00e9".repeat(n == 7 ? 300000 : (int) (n & 127))));
                        if (n % 100 == 0) writer.sync();
                    }
                }
            }
        }
        for (String codec : new String[] {"snappy", "lz4"}) {
            for (int lines : new int[] {0, 50000}) {
                var file = new java.io.FileOutputStream("text-" + lines + "." + codec);
                try (var stream = codecs.getCodecByName(codec).createOutputStream(file)) {
                    for (int n = 0; n < lines; n++) stream.write((n + "\n").repeat(n == 7 ? 300000 : 1).getBytes());
                }
            }
        }
        one("one-1", new IntWritable(-2), new LongWritable(Long.MIN_VALUE));
        one("one-2", new FloatWritable(0.5f), new DoubleWritable(0.1));
        one("one-3", NullWritable.get(), new BooleanWritable(true));
        one("one-4", new ByteWritable((byte) -1), new ShortWritable((short) -300));
        one("one-5", new VIntWritable(-113), new BytesWritable(new byte[] {0, -1}));
        one("unknown", new Text(), new MapWritable());
        one("undecodable", new Text("a"), new Text(new byte[] {-23}));
    }
}
